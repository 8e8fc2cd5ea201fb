# @package _global_
# For your own photos, with dataset.path=FOLDER: DINOv2-S (Apache 2.0), frozen, under a ridge head.
defaults:
  - override /dataset: image_folder
  - override /learner: ridge

encoder: timm:vit_small_patch14_dinov2.lvd142m
encoder_size: 224
encoder_blocks: 4
