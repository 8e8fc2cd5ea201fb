# @package _global_
defaults:
  - override /learner: derpp

learner:
  lr: 0.03
