# @package _global_
learner:
  averaging: 0.0
