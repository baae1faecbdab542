n_iter: null  # null: stop when converged
n_burn_in_iter: null
