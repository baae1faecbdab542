"""Each arm's mean change from baseline, as observed, as the MMRM has it, and at the arm's pace in the blind model."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from leaspy_lib.evaluation.refits import repeated
from leaspy_lib.models import ProgressionModel
from leaspy_lib.models.individuals import line_columns
from leaspy_lib.studies.trials.arms import Trial
from leaspy_lib.studies.trials.schedule import values_at

SIMULATED = 1000
NAMES = ["arm", "outcome", "visit"]


def observed(trial: Trial, visits: np.ndarray, level: float) -> pd.DataFrame:
    """Among those seen at each visit. Visit 0 is the baseline."""
    outcomes = list(trial.blind.outcomes)
    each = [np.column_stack([trial.baselines[name], values_at(trial, visits, name)]) for name in outcomes]
    values = np.stack(each, 1)  # (N, K, 1 + visits)
    levels, changes = (
        pd.DataFrame(v.reshape(len(v), -1)).groupby(trial.arms) for v in (values, values - values[..., :1])
    )
    change, counts = changes.mean().to_numpy(), changes.count().to_numpy()
    reach = changes.sem().to_numpy() * stdtrit(counts - 1, (1 + level) / 2)
    columns = {"subjects": levels.count().to_numpy(), "mean": levels.mean().to_numpy(), "observed": change}
    columns |= {"lower": change - reach, "upper": change + reach}
    index = pd.MultiIndex.from_product([trial.labels, outcomes, np.r_[0, visits]], names=NAMES)
    return pd.DataFrame({name: np.ravel(column) for name, column in columns.items()}, index).sort_index()


def adjusted(mmrm: pd.DataFrame, control: str) -> pd.Series:
    """From the table of the MMRM."""
    of_controls = mmrm["control_change"].groupby(NAMES[1:]).first()
    return pd.concat([pd.concat({control: of_controls}, names=NAMES[:1]), mmrm["control_change"] + mmrm["difference"]])


def fitted(model: ProgressionModel, trial: Trial, visits: np.ndarray, paces: dict[str, list[float]]) -> pd.Series:
    """Over simulated subjects like the trial's, of whom none leaves. `paces` has each outcome's, by arm."""
    picks = np.linspace(0, len(trial.arms) - 1, SIMULATED).round().astype(int)
    entrants = repeated(trial.blind.without_events(), picks)
    effects = model.simulate(visits=entrants).individual_parameters
    personal = effects.filter(list(line_columns(model.blueprint)))
    effects[personal.columns] = personal - personal.mean()  # so that no chance slope is left
    times, changes = np.r_[0, visits], {}
    for name, of_arms in paces.items():
        clocks = trial.starts[picks, None] + np.outer(of_arms, times).ravel()
        table = pd.DataFrame({"ID": effects.index.repeat(clocks.shape[1]), "TIME": clocks.ravel()})
        values = model.estimate(table, effects)[name].clip(*model.outcomes[name].limits).to_numpy()
        for label, course in zip(trial.labels, values.reshape(SIMULATED, len(of_arms), -1).mean(0), strict=True):
            changes[label, name] = pd.Series(course - course[0], times)
    return pd.concat(changes, names=NAMES)
