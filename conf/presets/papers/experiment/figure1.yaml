# @package _global_
# The CAML paper's Figure 1: heat maps, with ten times the examples for Online.
defaults:
  - override /dataset: rotated_mnist

evaluation:
  cells: all
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: online_1000,caml_100
      seed: range(5)
