# A bundled synthetic cohort with events and covariates. It also has the ordinal column CDR (best 0, worst 3).
defaults: [cognition, _self_]

example: cognition-events
covariates: [APOE4, sex]
