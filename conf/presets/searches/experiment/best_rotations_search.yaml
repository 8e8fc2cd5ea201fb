# @package _global_
# The rate of best_rotations, and how far it turns replayed images.
defaults:
  - best_rotations
  - _self_

dataset:
  split: validation
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner.lr: 0.003,0.01,0.03
      augment.rotation: 45.0,70.0,100.0
