_target_: caml.learners.EWC
name: ewc
