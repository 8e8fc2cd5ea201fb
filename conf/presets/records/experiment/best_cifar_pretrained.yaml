# @package _global_
# The best found with a frozen pretrained encoder: ViT-B/16 from ImageNet-21k (Apache 2.0).
defaults:
  - override /dataset: split_cifar100
  - override /learner: ridge

encoder: timm:vit_base_patch16_224.augreg_in21k
encoder_crop: 1.0
encoder_blocks: 6
learner:
  penalty: 0.1
