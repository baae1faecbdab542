# How many sources do the data support?
sweep:
  model.source_dimension: [0, 1, 2]
