# @package _global_
defaults:
  - mrcl_init
  - _self_

learner:
  name: mrcl_init_frozen
  frozen_at_test: true
