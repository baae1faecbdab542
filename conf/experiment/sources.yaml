# How many sources do the data support?
defaults:
  - override /model: logistic

sweep:
  model.source_dimension: [0, 1, 2]
