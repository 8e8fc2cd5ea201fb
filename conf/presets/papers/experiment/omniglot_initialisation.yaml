# @package _global_
# Figure 2 of "Is Fast Adaptation All You Need?". An inner loop through the encoder costs far
# more than one through the head, so all three get short episodes and a short budget.
defaults:
  - override /dataset: omniglot
  - override /model: conv_small

model:
  channels: 16
  features: 256
  length: 40.0 # long features let the head learn at rates that the encoder can bear
learner:
  steps: 1000
  lr: 0.003
  inner_lr: ${oc.select:_inner_lr.${learner.name},0.001}
_inner_lr:
  mrcl: 0.005
episode:
  ways: 20
  queries: 3
meta_test:
  iid: false
  points: 4
  rates: [1.0e-3, 1.0e-4, 1.0e-5, 1.0e-6, 1.0e-7]
  tuning_tasks: 1
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner: mrcl,mrcl_init,mrcl_init_frozen
