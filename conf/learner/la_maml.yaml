_target_: caml.learners.LaMAML
name: la_maml
