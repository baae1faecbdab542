"""The analysis of a randomised trial: how much a treatment slows the disease."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data import Data
from leaspy_lib.data.checks import Trend, trend
from leaspy_lib.data.problems import count
from leaspy_lib.errors import InputError
from leaspy_lib.models import Model, ProgressionModel
from leaspy_lib.models.settings import whole_number
from leaspy_lib.studies.trials import blind, means
from leaspy_lib.studies.trials.arms import Trial
from leaspy_lib.studies.trials.imbalance import level_proof
from leaspy_lib.studies.trials.mmrm import mmrm
from leaspy_lib.studies.trials.randomisation import Comparison
from leaspy_lib.studies.trials.schedule import scheduled_visits, values_at
from leaspy_lib.studies.trials.scores import FASTEST, Scores
from leaspy_lib.studies.trials.slowing import Contrast, Slowing, likeliest

CLEAR = 0.025  # the chance of so steady a change in one direction, under which it is real
MOST_STRATA = 50  # for the MMRM to give each a level
MMRM_COLUMNS = ["difference", "std_error", "lower", "upper", "p_value", "degrees_of_freedom", "control_change"]


def treatment_effect(
    data: Data,
    arm: str,
    control: object = None,
    model: Model | None = None,
    seed: int = 0,
    *,
    strata: Sequence[str] = (),
    covariates: Sequence[str] = (),
    visits: Sequence[float] | None = None,
    duration: float | None = None,
    level: float = 0.95,
    device: str = "cpu",
) -> "TreatmentEffect":
    """Compare each arm with the control, by one fit that does not see the arms.

    arm, control: the covariate that holds the arm, and its value for the controls; by default the data's reference.
    model: its settings are fitted afresh to the trial. Without one, a model is chosen blind.
    strata: the covariates within whose combinations subjects were randomised.
    covariates: what to adjust for, besides the baseline values, the time of entry and the model's covariates.
    visits: the scheduled times since the start of treatment; by default those around which visits gather.
    duration: the time on treatment that `time_saved` refers to; by default the last visit.
    """
    if not isinstance(data, Data):
        raise InputError(f"Expected a Data, not a {type(data).__name__}: use Data.from_dataframe or Data.read.")
    seed = whole_number("seed", seed, 0, 2**63 - 1)
    if not (isinstance(level, Real) and 0.5 <= level <= 0.999):
        raise InputError(f"level must lie between 0.5 and 0.999, such as 0.95, not {level!r}.")
    if duration is not None and not (isinstance(duration, Real) and 0 < duration < np.inf):
        raise InputError(f"duration must be a time above 0, not {duration!r}.")
    wanted = None if model is None else blind.blinded(model)
    by_subject, by_visit = blind.covariates_of(wanted, data)
    trial = Trial.of(data, str(arm), control, _names(strata), [*_names(covariates), *by_subject], by_visit, seed)
    schedule = scheduled_visits(trial, visits)
    comparisons = {}
    for number, label in enumerate(trial.labels[1:], 1):
        members = np.isin(trial.arms, (0, number))
        known = trial.known_at_start[members]
        comparisons[label] = members, Comparison(trial.arms[members] > 0, trial.strata[members], known, seed)
    options: dict[str, Any] = {"seed": seed, "device": device, "progress_bar": False}
    fit = (
        blind.fitted(wanted, trial.blind, schedule, **options)
        if wanted
        else blind.chosen(trial.blind, schedule, **options)
    )
    return TreatmentEffect(fit, trial, schedule, duration or float(schedule[-1]), level, comparisons)


@dataclass(frozen=True, eq=False, repr=False)
class TreatmentEffect:
    """Each table is worked out when it is first asked for. Slowing is a share: 0.3 is 30% slower than the controls."""

    model: ProgressionModel  # the blind fit
    trial: Trial
    visits: np.ndarray  # times since the start
    duration: float
    level: float
    _comparisons: dict[str, tuple[np.ndarray, Comparison]]

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(), *self.notes])

    @property
    def control(self) -> str:
        return self.trial.labels[0]

    @property
    def sizes(self) -> pd.Series:
        return pd.Series(np.bincount(self.trial.arms), pd.Index(self.trial.labels, name="arm"), name="subjects")

    @cached_property
    def table(self) -> pd.DataFrame:
        """By arm, pooled over the outcomes and any events."""
        return self._slowing(self._pooled, any(self.progresses[name] for name in self._pooled_outcomes))

    @cached_property
    def by_outcome(self) -> pd.DataFrame:
        """By arm and outcome, from that outcome's measurements alone, with the MMRM difference at its last `visit`."""
        each = {
            name: self.table if scores is self._pooled else self._slowing(scores, self.progresses[name])
            for name, scores in self._of_outcomes.items()
        }
        table = pd.concat(each, names=["outcome"]).swaplevel().loc[list(self._comparisons)]
        last = self.mmrm.reset_index("visit").groupby(["arm", "outcome"]).last()
        ends = {"lower": "difference_lower", "upper": "difference_upper"}
        return table.join(last[["visit", "difference", *ends]].rename(columns=ends))

    @property
    def mmrm(self) -> pd.DataFrame:
        """By arm, outcome and visit: the arm less the control, in the outcome's own units."""
        return self._mmrm[0]

    @cached_property
    def means(self) -> pd.DataFrame:
        """By arm, outcome and visit: the observed mean, and the `observed` and `fitted` changes from baseline.

        The fit is the blind course at the arm's own pace, or the MMRM's where slowing has no meaning.
        """
        arms = np.eye(len(self.trial.labels))[self.trial.arms].T
        paces = {
            name: [likeliest(scores, members[None], np.ones(1), -FASTEST) for members in arms]
            for name, scores in self._of_outcomes.items()
            if self.progresses[name]
        }
        table = means.observed(self.trial, self.visits, self.level)
        table["fitted"] = means.adjusted(self.mmrm, self.control)
        table.loc[table.index.get_level_values("visit") == 0, "fitted"] = 0.0
        if paces:
            table.update(means.fitted(self.model, self.trial, self.visits, paces).rename("fitted"))
        return table

    @cached_property
    def progresses(self) -> dict[str, bool]:
        """For each outcome, whether the controls clearly worsen."""
        changes = self._changes(self.trial.arms == 0)
        return {name: bool(each.slope > 0 and each.chance < CLEAR) for name, each in changes.items()}

    @cached_property
    def notes(self) -> list[str]:
        """What a reader of the tables must know."""
        notes = [*self.trial.notes, *[f"The blind fit: {self.model.verdict}"] * (not self.model.converged)]
        if self.trial.blind.events is not None and not self.model.n_events:
            notes.append("The model leaves the events out, so it takes the visits that they end as missing at random.")
        for name, outcome in self.model.outcomes.items():
            if not self.progresses[name]:
                notes.append(
                    f"The control arm does not clearly worsen in {name!r}, so its slowing has no meaning: "
                    "see the difference in the outcome's own units."
                )
            if name not in self._pooled_outcomes:
                notes.append(f"{name!r} improves in the trial as a whole, and takes no part in the pooled result.")
            if not outcome.declared:
                notes.append(f"{name!r} has no declared best and worst, so higher values are taken to be worse.")
        for label, (_, comparison) in self._comparisons.items():
            if comparison.imbalanced:
                notes.append(
                    f"The arm {label!r} differs from the control at baseline by more than randomisation explains. "
                    "Its slowing allows for a lasting difference in level where the visits can tell the two apart; "
                    "the MMRM does not. Check the randomisation."
                )
        return notes + self._mmrm[1]

    @cached_property
    def _pooled_outcomes(self) -> list[str]:
        """To slow an improvement is no benefit, so an outcome that improves is not pooled with those that do not."""
        changes = self._changes(np.ones(len(self.trial.arms), bool))
        return [name for name, each in changes.items() if not (each.slope < 0 and each.chance < CLEAR)] or list(changes)

    @cached_property
    def _pooled(self) -> Scores:
        data = self.trial.blind
        kept = np.isin(list(data.outcomes), self._pooled_outcomes)
        return Scores.of(self.model, replace(data, values=np.where(kept, data.values, np.nan)))

    @cached_property
    def _of_outcomes(self) -> dict[str, Scores]:
        alone = len(self.model.outcomes) == 1 and not self.model.n_events
        return {
            name: self._pooled if alone else Scores.of(self.model, self.trial.blind, name)
            for name in self.model.outcomes
        }

    @cached_property
    def _mmrm(self) -> tuple[pd.DataFrame, list[str]]:
        trial, rows, notes = self.trial, [], []
        n_strata = trial.strata.max() + 1
        strata = trial.strata[:, None] == np.arange(1, n_strata if n_strata <= MOST_STRATA else 1)
        others = np.hstack([trial.covariates, strata])
        for name in self.model.outcomes:
            values, baseline = values_at(trial, self.visits, name), trial.baselines[name].to_numpy()
            try:
                table = mmrm(values, baseline, trial.arms, others, self.level).reset_index()
            except InputError as error:
                notes.append(f"There is no MMRM of {name!r}: {error}")
                continue
            if lacking := len(self.visits) - table["visit"].nunique():
                notes.append(f"The MMRM of {name!r} leaves out {count(lacking, 'visit')} that too few attend.")
            rows += [(trial.labels[arm], name, self.visits[at], *rest) for arm, at, *rest in table.itertuples(False)]
        table = pd.DataFrame(rows, columns=["arm", "outcome", "visit", *MMRM_COLUMNS])
        table = table.astype(dict.fromkeys(["visit", *MMRM_COLUMNS], float))
        return table.set_index(["arm", "outcome", "visit"]).sort_index(), notes

    def _changes(self, members: np.ndarray) -> dict[str, Trend]:
        """Of these subjects from their baseline on, with a positive slope for worsening."""
        data, times = self.trial.blind, self.trial.since_start
        subject = data.subject_of_visit
        superseded = np.r_[(times[1:] <= 0) & (np.diff(subject) == 0), False]
        rows = members[subject] & ~superseded
        return {
            name: trend(subject[rows], times[rows], outcome.scale(column))
            for (name, outcome), column in zip(data.outcomes.items(), data.values[rows].T, strict=True)
        }

    def _slowing(self, scores: Scores, meaningful: bool) -> pd.DataFrame:
        rows = []
        for arm, (members, comparison) in enumerate(self._comparisons.values(), 1):
            guarded = comparison.imbalanced and len(self.visits) > 1
            tested = level_proof(scores, self.trial, arm) if guarded else scores.in_pace
            contrast = Contrast(scores, tested, members, comparison)
            rows.append(
                contrast.estimate(self.level) if meaningful else Slowing(np.nan, np.nan, np.nan, contrast.p_value())
            )
        table = pd.DataFrame(rows, pd.Index(list(self._comparisons), name="arm"))
        saved = {"time_saved": "slowing", "time_saved_lower": "lower", "time_saved_upper": "upper"}
        return table.assign(**{name: table[share] * self.duration for name, share in saved.items()})


def _names(given: Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else [str(name) for name in given or ()]
