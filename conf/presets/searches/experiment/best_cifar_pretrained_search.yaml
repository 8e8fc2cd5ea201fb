# @package _global_
# Ridge ignores the order, so one task will do. The deepest comes first: its cache serves the rest.
defaults:
  - best_cifar_pretrained
  - _self_

dataset:
  split: validation
  tasks: 1
  validation_fraction: 0.2
evaluation:
  cells: metrics
full_run: # best_of= runs the winners with these
  dataset: {tasks: 10, validation_fraction: null}
  evaluation: {cells: all}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      encoder_blocks: 6,4,2
      learner.penalty: 0.1,1.0,10.0
