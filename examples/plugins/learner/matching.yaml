# @package _global_
defaults:
  - scratch # brings Omniglot and an encoder
  - _self_

learner:
  _target_: my_parts.Matching
  name: matching
