# @package _global_
# The best found with a buffer and no pretrained weights. For your own small images, add
# dataset=image_folder dataset.path=FOLDER.
defaults:
  - override /dataset: split_cifar100
  - override /model: pooled_resnet
  - override /augment: photos
  - override /optimizer: muon
  - override /learner: caml

buffer: 2000
learner:
  lr: 0.007
  beta: 1.0
  batches_per_example: 1
  least_passes: 2000 # for small sets; CIFAR-100 has 5,000 batches
  replay_batch_size: ${oc.select:_by_buffer.b${buffer}.k,30}
  views: 4
  minibatch: 70
  masking: true
  eviction: class_balance
  averaging: 0.3
  self_distil: 0.5
  mirror: true
_by_buffer:
  b1000: {k: 15} # more would teach so few entries by rote
