# @package _global_
# For your own table in time order, with dataset.path=FILE dataset.label=COLUMN.
defaults:
  - override /dataset: table
  - override /learner: stacking
