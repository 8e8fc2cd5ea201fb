# @package _global_
defaults:
  - scratch
  - _self_

learner:
  _target_: caml.representation.MRCL
  name: mrcl
  inner_lr: 0.7
  truncation: null # null: exact
  head: linear
  learn_head: false
