defaults:
  - _job
  - compute: cpu
  - _self_

study:
  n_subjects: 200
  replicates: 100
  n_visits: 6
  interval: 1.0
  dropout: 0.0  # chance of leaving, at each visit
  missing: 0.0  # chance that a cell is missing
