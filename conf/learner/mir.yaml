_target_: caml.learners.MIR
name: mir
