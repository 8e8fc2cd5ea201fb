# @package _global_
defaults:
  - override /priority: loss
  - override /learner: caml
