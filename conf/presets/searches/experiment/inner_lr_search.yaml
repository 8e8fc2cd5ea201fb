# @package _global_
# The paper's search of 12 inner rates, with its episodes and head over the small encoder.
defaults:
  - override /dataset: omniglot
  - override /model: conv_small

dataset:
  split: validation
learner:
  steps: 500
  head: two_layer
episode:
  ways: 5
  shots: 5
  queries: 5
meta_test:
  head: two_layer
  tasks: 5
  points: 2
  iid: false
  rates: [0.1, 0.03, 0.01, 3.0e-3, 1.0e-3]
  tuning_tasks: 1
full_run: # best_of= runs the winners with these
  learner: {steps: 3000}
  meta_test: {tasks: 50, points: 8, iid: true, tuning_tasks: 2}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner: mrcl,maml
      learner.inner_lr: 1.0,0.5,0.1,0.03,0.01,3e-3,1e-3,3e-4,1e-4,3e-5,1e-5,1e-6
