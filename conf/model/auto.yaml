kind: auto  # chooses its parts from the data; any setting that is given stays fixed
source_dimension: null
obs_models: null
covariates: null  # [names]
