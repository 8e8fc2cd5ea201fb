# @package _global_
# One encoder, optimiser and budget for every learner. experiment=omniglot_paper is the paper's.
defaults:
  - override /dataset: omniglot
  - override /model: conv_small
  - override /optimizer: muon
  - override /learner: mrcl

model:
  rectify: ${oc.select:_own.${_name}.rectify,false}
learner:
  steps: 3000
  weight_decay: 0.2
  lr: ${oc.select:_own.${_name}.lr,0.02}
  inner_lr: ${oc.select:_own.${_name}.inner_lr,0.2}
  sharpness: ${oc.select:_own.${_name}.sharpness,4.0}
_name: ${oc.select:learner.name,unnamed}
_own:
  maml: {inner_lr: 5.0}
  mrcl_init: {inner_lr: 0.01}
  mrcl_init_frozen: {inner_lr: 0.01}
  prototypes: {inner_lr: null, sharpness: null}
  pretrain: {lr: 0.06, inner_lr: null, sharpness: null}
  # Its penalty is on the mean of positive features.
  srnn: {lr: 0.06, inner_lr: null, sharpness: null, rectify: true}
