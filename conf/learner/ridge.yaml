_target_: caml.learners.Ridge
name: ridge
