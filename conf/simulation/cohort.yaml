n_subjects: null  # null: one for each real subject, with the same visit ages and covariates
n_visits: 6  # with n_subjects
interval: 1.0  # with n_subjects
dropout: 0.0  # chance of leaving, at each visit
missing: 0.0  # chance that a cell is missing
