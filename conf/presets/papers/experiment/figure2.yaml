# @package _global_
# The CAML paper's Figure 2: errors by digit on task 4, from the runs of Figure 1.
defaults:
  - figure1
