# @package _global_
# La-MAML on MNIST Rotations, 200 examples a task.
defaults:
  - override /dataset: rotated_mnist
  - override /learner: la_maml

buffer: 200
dataset:
  samples_per_task: 200
evaluation:
  cells: metrics
