# @package _global_
# EWC on MNIST Rotations, with the settings of Riemer et al. (2019).
defaults:
  - override /dataset: rotated_mnist
  - override /learner: ewc

dataset:
  samples_per_task: 1000
evaluation:
  cells: metrics
learner:
  # Their 100 weighs the squared gradient of a mean over 10 examples, with no factor of a half.
  strength: 20.0
