# @package _global_
# The rates of er_cifar's learners, on a tenth of the stream with a tenth of the buffer.
defaults:
  - er_cifar
  - _self_

buffer: 200
dataset:
  split: validation
  samples_per_task: 240
evaluation:
  cells: metrics
full_run: # best_of= runs the winners with these
  buffer: 2000
  dataset: {samples_per_task: null}
  evaluation: {cells: all}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner: er,caml,mer,er_ace,derpp
      learner.lr: 0.02,0.06,0.18
