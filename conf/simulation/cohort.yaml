# With these three null, each real subject gives its visit ages and covariates to a simulated one.
n_subjects: null
n_visits: null
interval: null
dropout: 0.0  # chance of leaving, at each visit
missing: 0.0  # chance that a cell is missing
