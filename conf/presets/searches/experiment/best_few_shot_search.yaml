# @package _global_
# The rate and the averaging of best_few_shot.
defaults:
  - best_few_shot
  - _self_

dataset:
  split: validation
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner.lr: 0.003,0.01,0.03
      learner.averaging: 0.03,0.1,0.3
      seed: range(3)
