# @package _global_
# The best found with no buffer and no pretrained weights. For your own small images, add
# dataset=image_folder dataset.path=FOLDER.
defaults:
  - override /dataset: split_cifar100
  - override /learner: ridge

encoder: patches
encoder_features: 12288
learner:
  discriminant: true
  penalty: 6.0
