# @package _global_
# The rate of best_permutations, and the weight of its distillation.
# The highest rate diverges, so this sweep ends with failures.
defaults:
  - best_permutations
  - _self_

dataset:
  split: validation
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner.lr: 0.01,0.03,0.1
      learner.distil: 0.3,1.0,3.0
