_target_: caml.learners.ICaRL
name: icarl
