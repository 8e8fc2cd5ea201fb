# @package _global_
# best_few_shot without each of its parts, and its rivals with the same augmentation and averaging.
defaults:
  - best_few_shot
  - _self_

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: >-
        plus,plus_no_rotation,plus_no_augmentation,plus_no_averaging,plus_no_distillation,
        plus_uniform,plus_learned,plus_reservoir,plus_evict_by_priority,
        mer_tuned,er_tuned,derpp_tuned
      seed: range(100,130)
