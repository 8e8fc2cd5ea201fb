# @package _global_
defaults:
  - override /priority: oldest
  - override /learner: caml
