# @package _global_
# The buffer and the neighbours of experiment=tables, on the first half of a table.
defaults:
  - tables
  - _self_

dataset:
  split: validation
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      buffer: 3000,10000,30000
      learner.neighbours: 6,12,24
