# @package _global_
defaults:
  - override /learner: mer
