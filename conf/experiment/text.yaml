# @package _global_
# For your own text, with dataset.path=FILE dataset.label=COLUMN, or dataset.path=FOLDER:
# all-mpnet-base-v2 (Apache 2.0), frozen, under discriminant analysis of random features.
defaults:
  - override /dataset: text
  - override /learner: ridge

encoder: hf:sentence-transformers/all-mpnet-base-v2
learner:
  discriminant: true
  random_features: 4096
  penalty: 3000.0
evaluation:
  cells: metrics
