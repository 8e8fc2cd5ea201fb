# @package _global_
# The rate and the decay of best_omniglot, on short runs.
defaults:
  - best_omniglot
  - _self_

dataset:
  split: validation
learner:
  steps: 1000
meta_test:
  tasks: 5
  points: 1
full_run: # best_of= runs the winners with these
  learner: {steps: 7000}
  meta_test: {tasks: 50, points: 8}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner.lr: 0.002,0.006,0.02
      learner.weight_decay: 0.05,0.2,0.8
