name: progression  # the MLflow experiment and the registered model
seed: 0
output: results/${name}/{run}  # {run} becomes a label that changes with the data, the settings and the code
