# @package _global_
# How many blocks of the encoder experiment=photos reads. Each choice encodes the photos anew.
defaults:
  - photos
  - _self_

dataset:
  split: validation
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      encoder_blocks: 1,4,8
