# @package _global_
# MER on MNIST Permutations, with the settings that Riemer et al. (2019) give for each buffer size.
defaults:
  - override /dataset: permuted_mnist
  - override /learner: mer

buffer: 200
learner:
  lr: 0.03
  replay_batch_size: ${oc.select:_by_buffer.b${buffer}.k,10}
  batches_per_example: 10
_by_buffer:
  b500: {k: 25}
  b5120: {k: 100}
evaluation:
  cells: metrics
