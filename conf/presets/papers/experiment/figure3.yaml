# @package _global_
# The CAML paper's Figure 3: saliency maps.
defaults:
  - override /dataset: rotated_mnist

evaluation:
  cells: all
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: online_1000,caml_1000
      seed: 0
