_target_: caml.learners.Independent
name: independent
