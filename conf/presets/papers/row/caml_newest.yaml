# @package _global_
defaults:
  - override /priority: newest
  - override /learner: caml
