defaults:
  - _job
  - _self_
  - data: cognition-trial
  - model: null  # chosen without the arms
  - compute: cpu

study:
  arm: arm  # the column that holds it
  control: null  # null: the arm that data.references names
  strata: []  # the columns within which subjects were randomised
  covariates: []  # to adjust for, besides the baseline values
  visits: null  # times since the start; null: those around which visits gather
  duration: null  # that the time saved refers to; null: the last visit
  level: 0.95
