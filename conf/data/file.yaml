# Your own table. `leaspy-flow inspect FILE --write cohort.yaml` writes a file like this one to fit its columns.
path: null
outcomes: null  # {name: {best: 30, worst: 0}}; null: every other column, already on the model's scale
covariates: null
