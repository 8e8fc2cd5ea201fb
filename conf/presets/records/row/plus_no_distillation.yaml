# @package _global_
learner:
  distil: 0.0
