# @package _global_
# GEM on MNIST Rotations, with the settings that Riemer et al. (2019) give for each buffer size.
defaults:
  - override /dataset: rotated_mnist
  - override /learner: gem

buffer: 200
dataset:
  samples_per_task: 1000
learner:
  margin: ${oc.select:_by_buffer.b${buffer}.margin,0.0}
_by_buffer:
  b5120: {margin: 1.0}
evaluation:
  cells: metrics
