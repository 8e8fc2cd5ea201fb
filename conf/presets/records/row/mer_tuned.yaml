# @package _global_
defaults:
  - override /learner: mer

learner:
  lr: 0.01
  beta: 0.3
