# @package _global_
# The network of "Is Fast Adaptation All You Need?", trained and tested as its authors' code does.
defaults:
  - override /dataset: omniglot
  - override /model: conv_paper
  - override /learner: mrcl

dataset:
  size: 84
  symmetries: 1
learner:
  steps: 40000
  lr: 1.0e-4
  schedule: constant
  weight_decay: 0.0
  inner_lr: ${oc.select:_by_learner.${learner.name}.inner_lr,0.03}
  head: two_layer
  learn_head: true
  first_order: true
  persistent_head: true
  redraw_rows: ${oc.select:_by_learner.${learner.name}.redraw_rows,true}
episode:
  ways: ${oc.select:_by_learner.${learner.name}.ways,5}
  shots: 5
  queries: 5
  others: ${oc.select:_by_learner.${learner.name}.others,10}
  jitter: 0.0
_by_learner: # only these meta-learn a hidden layer that the meta-test keeps
  mrcl: { ways: 1, keep_hidden_layer: null }
  mrcl_init: { ways: 1, keep_hidden_layer: null, inner_lr: 0.003 }
  mrcl_init_frozen: { ways: 1, keep_hidden_layer: null, inner_lr: 0.003 }
  maml: { inner_lr: 0.5, redraw_rows: false, others: 0, keep_hidden_layer: null }
_rates: # for Adam, and for SGD
  authors: [1.0e-2, 3.0e-3, 1.0e-3, 3.0e-4, 1.0e-4, 3.0e-5]
  paper: [0.1, 0.03, 1.0e-2, 3.0e-3, 1.0e-3, 3.0e-4]
trainer:
  gradient_clip_val: 5
  gradient_clip_algorithm: value
meta_test:
  protocol: authors
  head: two_layer
  keep_hidden_layer: ${oc.select:_by_learner.${learner.name}.keep_hidden_layer,false}
  rates: ${_rates.${meta_test.protocol}}
  points: 4
  validate_every: 4000
