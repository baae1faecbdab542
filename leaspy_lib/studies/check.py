"""The visual predictive check: does the model produce cohorts like the one it was fitted to?"""

import numpy as np
import pandas as pd

from leaspy_lib.data import Data
from leaspy_lib.evaluation.folds import sample
from leaspy_lib.evaluation.refits import repeated, require_progression
from leaspy_lib.evaluation.risk_scores import quantile_groups
from leaspy_lib.models import ProgressionModel
from leaspy_lib.models.scores import visit_ranks
from leaspy_lib.models.settings import whole_number

PERCENTILES = (10, 50, 90)
MAX_SUBJECTS = 1000


def predictive_check(model: ProgressionModel, data: Data, replicates: int = 100, seed: int = 0) -> pd.DataFrame:
    """Percentiles of each outcome by age, `observed` and in cohorts simulated at the same visits.

    Simulated cohorts keep the covariates and missing cells of `data`, or of 1,000 of its subjects. `lower` and `upper`
    hold 95% of their percentiles.
    """
    require_progression(model, "A predictive check")
    data = sample(model.prepared(data), MAX_SUBJECTS)
    if model.n_events and data.events is not None:  # as in simulated cohorts, no visit follows an event
        end = np.maximum(data.events["EVENT_TIME"].where(data.events["EVENT_BOOL"] > 0, np.inf), data.first_times)
        data = data.keep_visits(data.times <= end.to_numpy()[data.subject_of_visit], hindsight=True)
    copies = np.tile(np.arange(data.n_subjects), whole_number("replicates", replicates, 2, 10_000))
    design = repeated(data.without_events(), copies)
    simulated = model.simulate(visits=design, seed=seed).data
    values = np.full(design.values.shape, np.nan)
    values[visit_ranks(design) < simulated.visit_counts[design.subject_of_visit]] = simulated.values
    values = values.reshape(replicates, *data.values.shape)

    rows = []
    for column, name in enumerate(model.outcomes):
        seen = np.flatnonzero(~np.isnan(data.values[:, column]))
        groups = quantile_groups(data.times[seen], most=8)
        for visits in (seen[groups == group] for group in np.unique(groups)):
            observed = np.percentile(data.values[visits, column], PERCENTILES)
            bands = _percentiles(_percentiles(values[:, visits, column], PERCENTILES).T, (50, 2.5, 97.5)).T
            age = np.median(data.times[visits])
            rows += [(name, age, len(visits), *row) for row in zip(PERCENTILES, observed, *bands, strict=True)]
    return pd.DataFrame(rows, columns=["outcome", "age", "n", "percentile", "observed", "simulated", "lower", "upper"])


def _percentiles(rows: np.ndarray, percentiles: tuple[float, ...]) -> np.ndarray:
    """`np.nanpercentile` of each row, without its loop over rows."""
    ordered, last = np.sort(rows), np.maximum(np.isfinite(rows).sum(1, keepdims=True) - 1, 0)
    share, below = np.modf(last * np.divide(percentiles, 100))
    low, high = (np.take_along_axis(ordered, np.minimum(at, last).astype(int), 1) for at in (below, below + 1))
    return low + share * (high - low)
