# @package _global_
defaults:
  - override /learner: online

dataset:
  samples_per_task: 1000
# The paper gives no rate for this length of stream. At Table 1's 0.1 the network's units die.
learner:
  lr: 0.003
