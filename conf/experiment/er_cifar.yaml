# @package _global_
# The protocol of the survey by Soutif-Cormerais et al. (2023): each of three passes over a batch
# has its 10 images and 10 replayed ones. It serves every replay learner, and joint.
defaults:
  - override /dataset: split_cifar100
  - override /model: resnet18
  - override /augment: crops
  - override /learner: er

buffer: 2000
batch: 10
dataset:
  tasks: 20
  validation_fraction: 0.05
learner:
  lr: ${oc.select:_by_learner.${learner.name}.lr,0.06}
  replay_batch_size: ${oc.select:_by_learner.${learner.name}.k,10}
  beta: ${oc.select:_by_learner.${learner.name}.beta,null}
  batches_per_example: ${oc.select:_by_learner.${learner.name}.passes,3}
  eviction: class_balance
  temperature: ${oc.select:_by_learner.${learner.name}.temperature,null}
_by_learner: # the rates are the winners of er_cifar_search, or for mir and scr the survey's
  mir: {lr: 0.014}
  scr: {lr: 0.082, temperature: 0.175, k: 100, passes: 1} # the replay of its paper
  er_ace: {lr: 0.02}
  derpp: {lr: 0.02, k: 5, beta: 1.0} # it draws twice
  mer: {beta: 0.5} # a pass has two minibatches, so half of their change is a step as long as ER's
  caml: {lr: 0.02, beta: 0.5}
