# @package _global_
# omniglot_paper for a CPU: an eighth of the channels under the same 2,304 features and head, and a
# fifth of the steps.
defaults:
  - omniglot_paper
  - _self_

model:
  channels: 32
  output_channels: 256
learner:
  steps: 8310 # ten passes over the classes
  lr: ${oc.select:_by_learner.${learner.name}.lr,5.0e-4}
_by_learner:
  maml: { lr: 1.0e-4 }
_rates:
  authors: [1.0e-3, 3.0e-4, 1.0e-4, 3.0e-5, 1.0e-5]
meta_test:
  tasks: 5
  tuning_tasks: 1
  validate_every: 8310
