# @package _global_
# MER on Many Permutations, with the settings of Riemer et al. (2019) for each buffer size.
defaults:
  - override /dataset: many_permutations
  - override /learner: mer

buffer: 500
learner:
  lr: ${oc.select:_by_buffer.b${buffer}.lr,0.03}
  beta: ${oc.select:_by_buffer.b${buffer}.beta,0.03}
  batches_per_example: 10
_by_buffer:
  b5120: {lr: 0.1, beta: 0.01}
evaluation:
  cells: metrics
