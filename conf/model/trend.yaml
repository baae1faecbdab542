kind: trend
trend: null  # linear or spline; null: linear
deviations: null  # any of level, slope and serial; null: [level, slope]
obs_models: null  # a noise law, or {outcome: law}; null: gaussian-diagonal
covariates: null  # [names], or {level | slope | visit | hazard: [names]}
