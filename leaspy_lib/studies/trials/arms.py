"""Who was randomised to what, and what was known of them before treatment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import scipy

from leaspy_lib.data import Data
from leaspy_lib.data.names import matches
from leaspy_lib.errors import InputError, unknown

FEWEST_PER_ARM, MOST_ARMS = 4, 30
NEARLY_ALL = 0.8
ALIKE = 1e-3  # the p-value under which two arms' starts differ by design


@dataclass(frozen=True, eq=False)
class Trial:
    blind: Data  # without the arm, and with a start for everyone that does not give it away
    labels: list[str]  # of the arms, the control's first
    arms: np.ndarray  # (N,) positions in `labels`
    strata: np.ndarray  # (N,) numbered from 0
    covariates: np.ndarray  # (N, X) those to adjust for
    notes: list[str]

    @classmethod
    def of(
        cls,
        data: Data,
        arm: str,
        control: object,
        strata: Sequence[str] = (),
        covariates: Sequence[str] = (),
        visit_covariates: Sequence[str] = (),
        seed: int = 0,
    ) -> Self:
        if matches(arm, [*strata, *covariates, *visit_covariates]):
            raise InputError(
                f"The arm {arm!r} is among the covariates or strata. Leave it out: the model must not see the arms."
            )
        named = list(dict.fromkeys([arm, *strata, *covariates]))
        outcomes = {
            name: each for name, each in data.outcomes.items() if not matches(name, [*named, *visit_covariates])
        }
        if not outcomes:
            raise InputError("Every column is an arm, a stratum or a covariate, so there is no outcome to analyse.")
        data = data.select(outcomes, named, visit_covariates)
        assert data.covariates is not None
        table = data.covariates
        labels, arms = _arms(arm, table[arm], data.references.get(arm) if control is None else control)
        starts, notes = _starts(data, arms, np.random.default_rng([seed, 0]))
        references = {name: level for name, level in data.references.items() if name != arm}
        rest = table.drop(columns=arm) if table.shape[1] > 1 else None
        return cls(
            replace(data, covariates=rest, references=references, treatment_starts=starts),
            labels,
            arms,
            table.groupby(list(strata)).ngroup().to_numpy() if strata else np.zeros_like(arms),
            as_numbers(table[list(dict.fromkeys(covariates))]),
            notes,
        )

    @property
    def starts(self) -> np.ndarray:
        assert self.blind.treatment_starts is not None
        return self.blind.treatment_starts

    @cached_property
    def since_start(self) -> np.ndarray:
        """(V,) with a visit on the day of the start at exactly 0."""
        elapsed = self.blind.times - self.starts[self.blind.subject_of_visit]
        return np.where(np.abs(elapsed) < 1e-6 * elapsed.std(), 0, elapsed)

    @cached_property
    def baselines(self) -> pd.DataFrame:
        """(N, K): each outcome's last value before treatment, or NaN."""
        return self._before_treatment.last()

    @cached_property
    def known_at_start(self) -> np.ndarray:
        """(N, ·): the first and last values before treatment, the time of the start, and the covariates."""
        values = np.hstack([self.baselines, self._before_treatment.first()])
        lacking = np.isnan(values)
        filled = np.where(lacking, np.nansum(values, 0) / (~lacking).sum(0).clip(min=1), values)
        return np.column_stack([filled, lacking, self.starts, self.covariates])

    @cached_property
    def _before_treatment(self) -> "pd.api.typing.DataFrameGroupBy":
        values = np.where(self.since_start[:, None] <= 0, self.blind.values, np.nan)
        return pd.DataFrame(values, columns=list(self.blind.outcomes)).groupby(self.blind.subject_of_visit)


def _label(value: object) -> str:
    return f"{value:g}" if isinstance(value, int | float | np.number) else str(value)


def _arms(name: str, column: pd.Series, control: object) -> tuple[list[str], np.ndarray]:
    given = column.map(_label)
    sizes = given.value_counts().sort_index()
    if not 2 <= len(sizes) <= MOST_ARMS:
        raise InputError(f"A trial has from 2 to {MOST_ARMS} arms, and {name!r} has {len(sizes):,}. Check `arm`.")
    if sizes.min() < FEWEST_PER_ARM:
        raise InputError(
            f"An arm of {name!r} has only {sizes.min()} of the subjects, and needs {FEWEST_PER_ARM}. "
            "Check the column for misspelt labels."
        )
    if control is None:
        raise InputError(f"Say which arm is the `control`: one of {', '.join(sizes.index)}.")
    if _label(control) not in sizes:
        raise unknown("control arm", _label(control), sizes.index)
    labels = [_label(control), *sizes.index.drop(_label(control))]
    return labels, pd.Index(labels).get_indexer(pd.Index(given))


def _starts(data: Data, arms: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    """When the arms begin to differ. Whoever has no such time gets the wait of a treated subject, drawn at random.

    The controls' starts are those of a placebo if they are like the others'. Otherwise they are switches to treatment.
    """
    if data.treatment_starts is None:
        return _at_entry(data.first_times)
    waits, notes = data.treatment_starts - data.first_times, []
    known, controls = ~np.isnan(waits), arms == 0
    usual, of_controls = waits[known & ~controls], waits[known & controls]
    if not len(usual):
        raise InputError("Nobody outside the control arm has a treatment start. Check `treatment_start` and `control`.")
    untreated = int((~known & ~controls).sum())
    if len(of_controls) and scipy.stats.ks_2samp(usual.round(6), of_controls.round(6), method="asymp").pvalue < ALIKE:
        known &= ~controls
        notes.append(
            f"{len(of_controls):,} of the controls start at other times than the treated, and are taken to have "
            "switched to treatment. They stay in their arm, so the slowing understates that of treatment while taken."
        )
    if untreated:
        notes.append(f"{untreated:,} of the subjects randomised to treatment never start it. They stay in their arm.")
    return data.first_times + np.where(known, waits, random.choice(usual, len(waits))), notes


def _at_entry(first_times: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Where nearly all enter at one time, such as week 0, whoever is first seen later has missed the baseline."""
    usual = np.median(first_times)
    late = int((first_times > usual).sum())
    if not late or (first_times == usual).mean() < NEARLY_ALL:
        return first_times, []
    return first_times.clip(max=usual), [f"{late:,} of the subjects have no baseline, and start when the others do."]


def as_numbers(table: pd.DataFrame) -> np.ndarray:
    """With a column for each category but the first."""
    return (pd.get_dummies(table, drop_first=True) if table.shape[1] else table).to_numpy(float)
