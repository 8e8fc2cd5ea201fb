# @package _global_
# The sharpness of omniglot_cpu, on short runs. Its product with the inner rate is what counts.
defaults:
  - omniglot_cpu
  - _self_

dataset:
  split: validation
learner:
  steps: 400
meta_test:
  tasks: 5
  points: 1
  iid: false
full_run: # best_of= runs the winners with these
  learner: {steps: 3000}
  meta_test: {tasks: 50, points: 8, iid: true}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner: mrcl,maml
      learner.sharpness: 1.0,2.0,4.0,8.0
