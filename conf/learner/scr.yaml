_target_: caml.learners.SCR
name: scr
