defaults:
  - _job
  - compute: cpu
  - _self_

study:
  n_subjects: 200
  replicates: 100
  n_visits: null  # null: as in the cohort that the model was fitted on
  interval: null
  dropout: 0.0  # chance of leaving, at each visit
  missing: 0.0  # chance that a cell is missing
