defaults:
  - _job
  - _self_
  - data: cognition
  - model: auto
  - algorithm: mcmc_saem
  - evaluation: cross_validation
  - simulation: cohort
  - compute: cpu
  - experiment@_global_: null

report: true
new_cohort: false  # true lets a smaller or another cohort replace earlier results and the champion
tracking:
  subjects: false  # true also sends MLflow the report and the tables about individual subjects
