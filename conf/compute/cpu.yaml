device: cpu
queue: cpu  # the workers that take a scheduled run
threads: null  # for each fit; null: all cores in a run, one in a sweep
workers: null  # sweep members, folds or replicates at a time; null: one for each core, or for each slot of the Dask cluster
scheduler: null  # a Dask scheduler for those, such as tcp://127.0.0.1:8786
