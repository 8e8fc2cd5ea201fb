_target_: caml.learners.CAML
name: caml
