# A bundled synthetic trial: `arm` is placebo or drug, randomised within `region`. The drug slows the disease by 30%.
defaults: [cognition, _self_]

example: cognition-trial
time_column: MONTH
time_unit: months
covariates: [arm, region]
references: {arm: placebo}
