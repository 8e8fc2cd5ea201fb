# @package _global_
defaults:
  - scratch
  - _self_

learner:
  _target_: caml.representation.MRCLInitialisation
  name: mrcl_init
  inner_lr: 0.01
  head: linear
  learn_head: false
  frozen_at_test: false
