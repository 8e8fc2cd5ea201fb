# @package _global_
# The other representation learners build on this file.
defaults:
  - override /dataset: omniglot
  - override /model: conv_small

learner:
  _target_: caml.representation.Scratch
  name: scratch
