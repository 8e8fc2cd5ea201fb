# @package _global_
# The rate and the self-distillation of best_cifar.
defaults:
  - best_cifar_short
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner.lr: 0.0035,0.007,0.014
      learner.self_distil: 0,0.5,1.5
