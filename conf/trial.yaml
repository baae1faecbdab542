defaults:
  - _job
  - compute: cpu
  - data: null  # a cohort that gives the ages and covariates at entry; without one, the model simulates them
  - _self_

study:
  outcome: null  # the model's first
  slowing: 0.3
  duration: null  # null: the last of the visits, or else 2
  visits: null  # times after entry; null: only at the end
  sample_sizes: [25, 50, 100, 200, 400, 800]  # in each arm
  power: 0.8  # that the `needed` sizes reach
  enrolled_share: 0.5  # of those screened, when enrolling by predicted progression
  dropout: 0.0
  analysed: null  # a wrong model to analyse with, as in {kind: trend}; null: a trend unlike the true model
  trials: 2000
