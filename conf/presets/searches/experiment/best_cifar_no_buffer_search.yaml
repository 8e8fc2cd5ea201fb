# @package _global_
# The penalty of best_cifar_no_buffer. Its head ignores the order, so one task will do.
defaults:
  - best_cifar_no_buffer
  - _self_

dataset:
  split: validation
  tasks: 1
  validation_fraction: 0.1
full_run: # best_of= runs the winners with these
  dataset: {tasks: 10, validation_fraction: null}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner.penalty: 2.0,6.0,20.0
