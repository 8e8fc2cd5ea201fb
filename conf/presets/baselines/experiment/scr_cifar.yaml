# @package _global_
# The protocol of the SCR paper (Mai et al., 2021): ten tasks, the slim ResNet-18 and one SGD step a
# batch. It also serves learner=er and learner=mir, which take augment=none.
defaults:
  - override /dataset: split_cifar100
  - override /model: resnet18
  - override /augment: contrastive
  - override /learner: scr

buffer: 2000
batch: 10
learner:
  lr: 0.1
  batches_per_example: 1
  replay_batch_size: ${oc.select:_by_learner.${learner.name}.k,10}
evaluation:
  cells: metrics
_by_learner:
  scr: {k: 100}
