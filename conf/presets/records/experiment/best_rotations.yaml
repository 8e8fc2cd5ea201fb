# @package _global_
# The best found for MNIST Rotations with 1,000 examples a task.
defaults:
  - override /dataset: rotated_mnist
  - override /augment: rotations
  - override /learner: caml_plus

buffer: 200
dataset:
  samples_per_task: 1000
learner:
  lr: 0.01
  replay_batch_size: 30
  batches_per_example: 3
  averaging: 0.1
  distil: ${oc.select:_by_buffer.b${buffer}.distil,0.1}
augment:
  rotation: 70.0
  shift: 0.035
  stretch: ${oc.select:_by_buffer.b${buffer}.stretch,0.2}
  dropout: ${oc.select:_by_buffer.b${buffer}.dropout,0.1}
_by_buffer:
  b5120: {distil: 0.0, stretch: 0.1, dropout: 0.0} # a large buffer needs less regularising
evaluation:
  cells: metrics
