# @package _global_
defaults:
  - scratch
  - _self_

learner:
  _target_: caml.representation.Prototypes
  name: prototypes
model:
  rectify: false
  features: 128
meta_test:
  head: class_means
  iid: false # class means do not depend on the order
