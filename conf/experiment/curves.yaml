# Which curve forecasts best?
sweep:
  model: [logistic, shared_speed_logistic, linear]
