# @package _global_
# Nine methods in er_cifar's protocol, on a twenty-fifth of its stream. For the whole, add
# dataset.classes=100 dataset.tasks=20 dataset.samples_per_task=null buffer=2000.
defaults:
  - er_cifar
  - _self_

buffer: 200
dataset:
  classes: 20
  tasks: 5
  samples_per_task: 400
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner: er,er_ace,derpp,scr,mir,gdumb,icarl,caml,joint
      seed: range(100,103)
