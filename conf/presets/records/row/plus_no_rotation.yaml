# @package _global_
augment:
  rotation: 0.0
