# @package _global_
# The CAML paper's Table 2.
defaults:
  - override /dataset: rotated_mnist

evaluation:
  cells: metrics
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: mer,caml_loss
      buffer: 16,64,128,200
      seed: range(30)
