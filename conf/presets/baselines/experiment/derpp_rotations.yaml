# @package _global_
# DER++ on MNIST Rotations, 1,000 examples a task.
defaults:
  - override /dataset: rotated_mnist
  - override /learner: derpp

buffer: 200
dataset:
  samples_per_task: 1000
evaluation:
  cells: metrics
