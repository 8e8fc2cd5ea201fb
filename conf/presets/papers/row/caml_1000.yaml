# @package _global_
defaults:
  - override /priority: loss
  - override /learner: caml

buffer: 5120
dataset:
  samples_per_task: 1000
