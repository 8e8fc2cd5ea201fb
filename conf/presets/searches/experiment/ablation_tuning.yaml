# @package _global_
# The one search that gave each learner in the ablation its rate and its number of batches.
# Some jobs at the highest rates diverge, so this sweep ends with failures.
defaults:
  - best_few_shot
  - _self_

dataset:
  split: validation
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: plus,mer_tuned,er_tuned,derpp_tuned
      learner.lr: 0.01,0.03,0.1,0.3
      learner.batches_per_example: 10,30
      seed: range(3)
