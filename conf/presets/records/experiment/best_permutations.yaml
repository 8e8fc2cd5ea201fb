# @package _global_
# The best found for MNIST Permutations. The gain comes from distilling stored logits.
defaults:
  - override /dataset: permuted_mnist
  - override /priority: uniform
  - override /augment: none
  - override /learner: caml_plus

buffer: 200
learner:
  lr: 0.03
  beta: 0.1
  replay_batch_size: 5
  batches_per_example: 12
  distil: 1.0
  averaging: 0.03
evaluation:
  cells: metrics
