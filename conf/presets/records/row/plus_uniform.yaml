# @package _global_
defaults:
  - override /priority: uniform
