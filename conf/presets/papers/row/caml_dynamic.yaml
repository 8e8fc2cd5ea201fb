# @package _global_
defaults:
  - override /priority: dynamic
  - override /learner: caml
