# @package _global_
# The best found for Table 1's setting: 10 examples a task and a buffer of 128.
defaults:
  - override /dataset: rotated_mnist
  - override /augment: rotations
  - override /learner: caml_plus

learner:
  lr: 0.01
  replay_batch_size: 50
  batches_per_example: 30
  averaging: 0.1
evaluation:
  cells: metrics
