# @package _global_
# ER on MNIST Rotations, with the settings that Riemer et al. (2019) give for each buffer size.
defaults:
  - override /dataset: rotated_mnist
  - override /learner: er

buffer: 200
dataset:
  samples_per_task: 1000
learner:
  replay_batch_size: ${oc.select:_by_buffer.b${buffer}.k,10}
_by_buffer:
  b500: {k: 5}
  b5120: {k: 25}
evaluation:
  cells: metrics
