# @package _global_
# The CAML paper's Table 1.
defaults:
  - override /dataset: rotated_mnist

evaluation:
  cells: metrics
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: online,independent,task_input,mer,caml_newest,caml_oldest,caml_loss,caml_dynamic
      seed: range(30)
