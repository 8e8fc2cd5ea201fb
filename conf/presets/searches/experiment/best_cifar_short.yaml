# @package _global_
# best_cifar on a quarter of its stream, for tuning: 30 classes, with as many entries for each.
defaults:
  - best_cifar
  - _self_

buffer: 600
dataset:
  classes: 30
  tasks: 3
  split: validation
  validation_fraction: 0.2
learner:
  least_passes: 0
evaluation:
  cells: metrics
full_run: # best_of= runs the winners with these
  buffer: 2000
  dataset: {classes: 100, tasks: 10, validation_fraction: null}
  learner: {least_passes: 2000}
  evaluation: {cells: all}
