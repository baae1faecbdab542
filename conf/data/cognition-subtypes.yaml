# A bundled synthetic cohort with two clusters.
defaults: [cognition, _self_]

example: cognition-subtypes
