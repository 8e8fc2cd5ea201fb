# @package _global_
defaults:
  - override /learner: task_input
