# @package _global_
defaults:
  - scratch
  - _self_

learner:
  _target_: caml.representation.SRNN
  name: srnn
