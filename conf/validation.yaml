defaults:
  - _job
  - _self_
  - data: file
  - compute: cpu

evaluation:
  known_visits: null  # null: as in the model's own cross-validation
  landmark: null  # null: likewise, if these data reach that far
  horizon: null
  landmarks: null  # further ones; null: a few, spread over the follow-up
  folds: 5  # of the baselines, which are cross-validated on these data
  boosting: false
  sample_size: 10000  # subjects who stand for a larger cohort
