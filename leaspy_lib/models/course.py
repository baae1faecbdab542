"""A model in clinical terms: the typical subject's values, rates of change and crossing times, in own units.

The data determine these even where they leave parameters open, as the reference point often is. Standard errors come
from the delta method, with the whole covariance of the parameters.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr, ndtri

from leaspy_lib.errors import InputError
from leaspy_lib.models.base import interval_probabilities
from leaspy_lib.models.covariates import FIRST_AGE, Covariate, encoded
from leaspy_lib.models.result import SMALL_MOVE
from leaspy_lib.models.settings import refuse_unknown, whole_number
from leaspy_lib.parts.clock import Subjects, When
from leaspy_lib.parts.effects.density import Effects
from leaspy_lib.parts.joint_density import JointDensity

if TYPE_CHECKING:
    from leaspy_lib.models.progression import ProgressionModel

VALUE, RATE, CROSSING = "value", "rate", "crossing"
ENDS = ["estimate", "lower", "upper"]
INSTANT = 1e-5  # in follow-ups: the step of a rate
SEARCHED = np.sinh(np.linspace(-2.5, 2.5, 2001))  # in spans, around the first visit: where crossings are looked for
ROUND_STEPS = np.outer(10.0 ** np.arange(-15, 16), [1, 2, 5]).ravel()
MONTH_STEPS = np.array([0.1, 0.2, 0.5, 1, 2, 3, 6, 12, 24, 60, 120])

Numbers = Sequence[float] | np.ndarray
Crossings = Mapping[str, float | Sequence[float]]


class Contrast(NamedTuple):
    covariate: str
    value: str | float
    reference: str | float


@dataclass(frozen=True, eq=False)
class Course:
    """That of a subject whose effects are at their means, given the covariates, and who has no deviations.

    A covariate that is left out is at its reference, and the first visit is by default at the cohort's usual time.
    A mixture's means are those of the `cluster`, or else of the whole cohort. No event interrupts the course.
    """

    model: "ProgressionModel"
    covariates: Mapping[str, Any] = field(default_factory=dict)
    first_visit: float | None = None
    cluster: int | None = None

    def __post_init__(self) -> None:
        refuse_unknown(self.covariates, [each.name for each in self._declared], "covariate")
        if self.first_visit is not None:
            _finite(self.first_visit, "first_visit")
        if self.cluster is not None:
            whole_number("cluster", self.cluster, 0, self.model.n_clusters - 1)

    def table(
        self, times: Numbers | None = None, crossings: Crossings | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """By outcome: its `value` and its `rate` of change at `times`, and the time of each `crossing` of a value.

        A crossing is the first after the first visit, or else the last before it; NaN if there is none.
        """
        table = _with_interval(self._quantities(times, crossings), level)
        names, quantities = table.index.get_level_values(0), table.index.get_level_values(1)
        for name in self.model.outcomes:
            rows = (names == name) & (quantities == VALUE)
            table.loc[rows, ENDS] = self._possible(name, table.loc[rows, ENDS].to_numpy().T).T
        return table.assign(extrapolated=self._is_outside(table["estimate"]))

    def effects(
        self, times: Numbers | None = None, crossings: Crossings | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """For each of `contrasts`, the difference that it makes to each row of `table`, with a two-sided p-value."""
        if not self.contrasts:
            raise InputError("No covariate acts on this model's outcomes. List some in `covariates`, and fit again.")
        tables = []
        for contrast in self.contrasts:
            changed, reference = (
                self.with_covariate(contrast.covariate, value)._quantities(times, crossings)
                for value in (contrast.value, contrast.reference)
            )
            outside = self._is_outside(changed[0]) | self._is_outside(reference[0])
            difference = _with_interval(changed - reference, level)
            tables.append(difference.assign(extrapolated=outside, **contrast._asdict()).reset_index())
        table = pd.concat(tables).set_index(["covariate", "value", "outcome", "quantity", "at"])
        return table.assign(p_value=p_value(table["estimate"], table["std_error"]))

    def with_covariate(self, name: str, value: Any) -> Self:
        return replace(self, covariates={**self.covariates, name: value})

    @property
    def contrasts(self) -> list[Contrast]:
        """Each category against the first, 1 against 0, or about a standard deviation more of a number."""
        acting = [each for each in self._declared if each.name != FIRST_AGE and each.targets != ["hazard"]]
        return [contrast for each in acting for contrast in _contrasts(each)]

    @property
    def subject(self) -> dict[str, Any]:
        """The value of each covariate."""
        references = {each.name: each.levels[0] if each.levels else each.centre for each in self._declared}
        return references | ({FIRST_AGE: self.entry} if FIRST_AGE in references else {}) | dict(self.covariates)

    @cached_property
    def entry(self) -> float:
        """The time of the first visit."""
        if self.first_visit is not None:
            return float(self.first_visit)
        usual, per_time = self.model.visit_design.first_age, self.model.timeline.shown_per_time
        usual = self.model.parameters["tau_mean"].mean() if usual is None else usual
        return round(float(usual) * per_time, -int(np.floor(np.log10(self._step * per_time)))) / per_time + 0.0

    @property
    def times(self) -> np.ndarray:
        """The first visit, and two later round times within the cohort's follow-up."""
        return self.entry + self._step * np.arange(3)

    @property
    def span(self) -> tuple[float, float]:
        """The times that the cohort speaks for. Where the time since entry matters, they begin with the first visit."""
        blueprint, scope, last = self.model.blueprint, self.model.scope, self.entry + self._follow_up
        on_entry = FIRST_AGE in self.subject or blueprint.acts_on("slope").any() or blueprint.acts_on("treatment").any()
        if on_entry or blueprint.trend != "none" or scope is None:
            return self.entry, last
        design = self.model.visit_design
        return min(self.entry, (design.first_age or 0) - 2 * (design.first_age_std or 0)), max(last, scope.latest)

    def band(self, times: Numbers, first_visits: Numbers | None = None, level: float = 0.95) -> np.ndarray:
        """(3, K, T): the values and the ends of their intervals. Each time may have a first visit of its own."""
        runs = self._values(self._density, times, self.entry if first_visits is None else first_visits)
        band = _ends(runs, level)
        return np.stack([self._possible(name, band[:, k]) for k, name in enumerate(self.model.outcomes)], 1)

    def _possible(self, name: str, ends: np.ndarray) -> np.ndarray:
        """An outcome's values and intervals (3, T), symmetric on its own scale and within its limits."""
        outcome = self.model.outcomes[name]
        limits = sorted(outcome.unscale([0, 1])) if name in self.model.blueprint.confined else outcome.limits
        with np.errstate(over="ignore"):
            return (ends[0] * np.exp(ends / ends[0] - 1) if outcome.log else ends).clip(*limits)

    def _is_outside(self, estimates: pd.Series) -> np.ndarray:
        """Whether each row of a table is about a time outside `span`."""
        rows, (earliest, latest) = estimates.index.to_frame(), self.span
        when = np.where(rows["quantity"] == CROSSING, estimates, rows["at"])
        return (when < earliest) | (when > latest)

    def _runs(self, times: Numbers) -> np.ndarray:
        """(R, K, T) for the runs of `Result.nearby`. The estimate is run 0."""
        return self._values(self._density, times, self.entry)

    def _values(self, density: JointDensity, times: Numbers, first_visits: Numbers | float) -> np.ndarray:
        """(R, K, T) in own units, even beyond their limits."""
        blueprint, count = self.model.blueprint, len(times)
        columns = {name: pd.Series([value] * count) for name, value in self.subject.items()}
        by_subject, by_visit = (
            torch.tensor(encoded(each, columns, count).T[:, None])
            for each in (blueprint.covariates, blueprint.visit_covariates)
        )
        anchor = torch.tensor(np.asarray(times, dtype=float))[None]
        entry = torch.tensor(np.asarray(first_visits, dtype=float)) - anchor
        when = When(Subjects(anchor, entry, entry, by_subject), torch.zeros_like(anchor)[None], by_visit[:, None])
        z = density.effects_of(self._mean_effects(density.effects, when.subjects), when.subjects)
        chains = [
            each.chain.trajectory(each.values, each.chain.signal(each.values, z, when))[:, :, 0, 0]
            for each in density.measurements
        ]
        return blueprint.own_units(torch.cat([each.expand(-1, -1, count) for each in chains], 1).numpy(), [])

    def _mean_effects(self, effects: Effects, subjects: Subjects) -> torch.Tensor:
        means = effects.means(subjects)
        if not effects.is_mixed or self.cluster is not None:
            return means[:, self.cluster or 0]
        return (effects.log_weights(subjects).softmax(1)[:, :, None] * means).sum(1)

    def _rates(self, times: np.ndarray) -> np.ndarray:
        """Just after each time, since a treatment sets in at the first visit."""
        step = INSTANT * self._follow_up
        return (self._runs(times + 2 * step) - self._runs(times + step)) / step

    def _quantities(self, times: Numbers | None, crossings: Crossings | None) -> pd.DataFrame:
        """One column for each run."""
        at = self.times if times is None else np.unique(_finite(times, "times"))
        refuse_unknown(crossings or {}, self.model.outcomes, "outcome")
        by_time = {VALUE: self._runs(at), RATE: self._rates(at)}
        rows: dict[tuple[str, str, float], np.ndarray] = {}
        for k, name in enumerate(self.model.outcomes):
            for quantity, runs in by_time.items():
                rows |= {(name, quantity, time): runs[:, k, column] for column, time in enumerate(at)}
            for value in _finite(crossings[name], "crossings") if crossings and name in crossings else ():
                rows[name, CROSSING, value] = self._crossing(k, value)
        index = pd.MultiIndex.from_tuples(list(rows), names=["outcome", "quantity", "at"])
        return pd.DataFrame(list(rows.values()), index)

    def _crossing(self, k: int, value: float) -> np.ndarray:
        """(R,). A grid brackets the estimate's time, and one step of Newton's method takes each run from there."""
        grid, gaps = self._searched[0], self._searched[1][k] - value
        crossed = np.flatnonzero((gaps[:-1] > 0) != (gaps[1:] > 0))
        low, high = list(self.model.outcomes.values())[k].limits
        if not (len(crossed) and low < value < high):
            return np.full(len(self._runs([self.entry])), np.nan)
        at = next((each for each in crossed if grid[each] >= self.entry), crossed[-1])
        time = np.array([grid[at] - gaps[at] * (grid[at + 1] - grid[at]) / (gaps[at + 1] - gaps[at])])
        return time - (self._runs(time)[:, k, 0] - value) / self._rates(time)[0, k, 0]

    @cached_property
    def _searched(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid of times, and the estimate's values (K, T) on it."""
        grid = self.entry + np.ptp(self.span) * SEARCHED
        with np.errstate(over="ignore"):
            return grid, self._values(self.model.result.density(torch.device("cpu")), grid, self.entry)[0]

    @cached_property
    def _density(self) -> JointDensity:
        result = self.model.result
        return result.blueprint.structure.density(result.nearby or result.values)

    @property
    def _declared(self) -> list[Covariate]:
        return [*self.model.blueprint.covariates, *self.model.blueprint.visit_covariates]

    @property
    def _follow_up(self) -> float:
        return self.model.scope.follow_up if self.model.scope else 2 * self.model.blueprint.scales.follow_up

    @property
    def _step(self) -> float:
        """A round time, twice which lies between the usual follow-up and the longest."""
        timeline, usual = self.model.timeline, self.model.blueprint.scales.follow_up
        steps = MONTH_STEPS if timeline.shown_unit == "months" else ROUND_STEPS
        most = min(usual * 1.25, self._follow_up / 2) * timeline.shown_per_time
        return float(steps[steps <= most * (1 + 1e-9)].max(initial=steps[0])) / timeline.shown_per_time


def _standard_error(runs: np.ndarray) -> np.ndarray:
    """From a quantity (R, …) at the runs of `Result.nearby`; NaN if there is only the estimate."""
    return np.linalg.norm(runs[1:] - runs[0], axis=0) / SMALL_MOVE if len(runs) > 1 else runs[0] * np.nan


def _ends(runs: np.ndarray, level: float) -> np.ndarray:
    """(3, …), as in ENDS."""
    reach = ndtri(interval_probabilities(level)[2]) * _standard_error(runs)
    return np.stack([runs[0], runs[0] - reach, runs[0] + reach])


def _with_interval(quantities: pd.DataFrame, level: float) -> pd.DataFrame:
    runs = quantities.to_numpy().T
    return pd.DataFrame(_ends(runs, level).T, quantities.index, ENDS).assign(std_error=_standard_error(runs))


def p_value(estimate: pd.Series, error: pd.Series) -> pd.Series:
    """Of Wald's test; NaN where the model itself makes the estimate zero."""
    return 2 * ndtr(-(estimate / error.where(error > 0)).abs())


def _contrasts(covariate: Covariate) -> Iterator[Contrast]:
    if covariate.levels:
        yield from (Contrast(covariate.name, level, covariate.levels[0]) for level in covariate.levels[1:])
    else:
        step = 1.0 if covariate.shares else float(f"{covariate.std:.1g}")
        yield Contrast(covariate.name, covariate.centre + step, covariate.centre)


def _finite(numbers: Any, name: str) -> np.ndarray:
    found = pd.to_numeric(pd.Series(np.ravel(numbers)), errors="coerce").to_numpy(float)
    if not (len(found) and np.isfinite(found).all()):
        raise InputError(f"{name} takes finite numbers, not {numbers!r}.")
    return found
