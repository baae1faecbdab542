folds: 5
seed: 0  # apart from the run's seed, so that runs with different seeds are scored alike
known_visits: 2  # later visits are forecast from this many
landmark: null  # for events; null: chosen from the data
horizon: null
landmarks: null  # further ones, each with a window of that length; null: a few, spread over the follow-up
boosting: false  # true adds gradient boosting to the baselines
sample_size: 10000  # subjects who stand for a larger cohort
