kind: logistic
source_dimension: null  # null: chosen from the number of outcomes
obs_models: null  # a noise law, or {outcome: law}; null: gaussian-diagonal
covariates: null  # [names], or {tau | xi | sources | hazard: [names]}
