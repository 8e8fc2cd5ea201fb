# @package _global_
defaults:
  - scratch
  - _self_

learner:
  _target_: caml.representation.MAML
  name: maml
