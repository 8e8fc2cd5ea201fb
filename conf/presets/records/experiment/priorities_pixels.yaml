# @package _global_
# The priorities in a network that learns from the pixels: a narrow best_cifar on 20 classes.
defaults:
  - best_cifar
  - _self_

buffer: 400
model:
  width: 16
  features: 256
dataset:
  classes: 20
  tasks: 4
learner:
  least_passes: 0
evaluation:
  cells: metrics
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      priority: uniform,loss,dynamic,newest,oldest,learned,balanced,wary
      seed: range(100,103)
