kind: constant
prediction_type: last  # last, max or mean
