# @package _global_
# MER on MNIST Rotations, with the settings that Riemer et al. (2019) give for each buffer size.
defaults:
  - override /dataset: rotated_mnist
  - override /learner: mer

buffer: 200
dataset:
  samples_per_task: 1000
learner:
  lr: ${oc.select:_by_buffer.b${buffer}.lr,0.1}
  beta: ${oc.select:_by_buffer.b${buffer}.beta,0.01}
  replay_batch_size: ${oc.select:_by_buffer.b${buffer}.k,10}
  batches_per_example: ${oc.select:_by_buffer.b${buffer}.s,10}
_by_buffer:
  b200: {s: 5}
  b5120: {lr: 0.03, beta: 0.03, k: 100}
evaluation:
  cells: metrics
