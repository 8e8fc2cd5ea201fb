# @package _global_
defaults:
  - override /learner: online
