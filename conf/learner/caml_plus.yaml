# @package _global_
defaults:
  - override /priority: loss
  - override /augment: mild

learner:
  _target_: caml.learners.CAML
  name: caml_plus
  lr: 0.02
  beta: 0.3
  replay_batch_size: 20
  batches_per_example: 10
  distil: 0.1
  averaging: 0.03
  eviction: class_balance
