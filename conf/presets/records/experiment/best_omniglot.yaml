# @package _global_
# The best found for 600 classes × 15 drawings: meta-training through a head of class means.
defaults:
  - override /learner: prototypes

dataset:
  size: 40
learner:
  steps: 7000
episode:
  ways: 85
  shots: 2
  jitter: 0.15
meta_test:
  classes: 600
  drawings: 15
