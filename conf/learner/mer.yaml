_target_: caml.learners.CAML
name: mer
priority: null # uniform
