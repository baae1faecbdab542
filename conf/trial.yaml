defaults:
  - _job
  - compute: cpu
  - data: null  # a cohort that gives the ages and covariates at entry; without one, the model simulates them
  - _self_

study:
  outcome: null  # the model's first
  slowing: 0.3
  duration: 2.0
  sample_sizes: [25, 50, 100, 200, 400, 800]  # in each arm
  enrolled_share: 0.5  # of those screened, when enrolling by predicted progression
  dropout: 0.0
  trials: 2000
