# @package _global_
defaults:
  - override /priority: loss
  - override /learner: caml

buffer: 128
dataset:
  samples_per_task: 100
