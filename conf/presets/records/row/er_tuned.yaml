# @package _global_
defaults:
  - override /learner: er

learner:
  lr: 0.1
