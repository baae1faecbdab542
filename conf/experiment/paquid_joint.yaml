# Three scores, the ordinal HIER and dementia, with education and sex as covariates. Give data.path.
defaults:
  - override /data: paquid
  - override /model: joint

name: paquid-joint
data:
  outcomes:
    HIER: {best: 0, worst: 3}
model:
  source_dimension: 1
  obs_models: {HIER: ordinal}
  covariates: [CEP, male]
