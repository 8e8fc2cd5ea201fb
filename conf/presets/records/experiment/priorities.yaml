# @package _global_
# Where priorities should matter: CAML's MLP on frozen features of a fifth of Split CIFAR-100.
# Add dataset.imbalance= or dataset.label_noise=.
defaults:
  - override /dataset: split_cifar100

encoder: timm:resnet18.a1_in1k
encoder_size: 64
buffer: 1000
dataset:
  samples_per_task: 1000
learner:
  lr: 0.05
  replay_batch_size: 7
  batches_per_example: 2
evaluation:
  cells: metrics
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      priority: uniform,loss,dynamic,newest,oldest,learned,balanced,wary
      seed: range(100,105)
