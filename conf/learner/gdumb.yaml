_target_: caml.learners.GDumb
name: gdumb
