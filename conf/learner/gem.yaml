_target_: caml.learners.GEM
name: gem
