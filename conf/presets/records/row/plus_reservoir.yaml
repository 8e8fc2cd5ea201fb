# @package _global_
learner:
  eviction: reservoir
