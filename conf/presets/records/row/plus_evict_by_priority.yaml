# @package _global_
learner:
  eviction: priority
