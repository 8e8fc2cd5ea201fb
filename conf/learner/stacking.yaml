_target_: caml.learners.Stacking
name: stacking
