"""The curves and trends that the cohort supports by BIC, leaving its events aside."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from leaspy_lib.data import Data
from leaspy_lib.models.auto.attempts import Attempts
from leaspy_lib.models.auto.candidates import Candidate, Recipe, by_bic
from leaspy_lib.models.auto.hazards import ABOUT_EVENTS
from leaspy_lib.models.covariates import targets_by_name
from leaspy_lib.models.family import LinearModel, LogisticModel, TrendModel
from leaspy_lib.models.settings import ModelSettings

EVERY_DEVIATION = ["level", "slope", "serial"]
MOST_LEVELS, MOST_SOURCES = 7, 6
SLOW = 2  # in follow-ups: a serial process with a longer range may stand in for a personal line
CLOSE = 0.75  # a gain in BIC is close to another from this share of it on


class Noises(NamedTuple):
    """A model, and the same with Student noise and with a transform. Where either is no better, it is the first."""

    plain: Candidate
    robust: Candidate
    transformed: Candidate

    @property
    def close(self) -> list[Candidate]:
        """Of the last two, the better one, and the other if it gains nearly as much."""
        gains = {each: self.plain.bic - each.bic for each in (self.robust, self.transformed)}
        return [each for each, gain in gains.items() if gain >= CLOSE * max(gains.values())]

    @property
    def has_outliers(self) -> bool:
        return self.robust in self.close


class Courses:
    """Parts are added one at a time."""

    def __init__(self, attempts: Attempts) -> None:
        self.attempts = attempts
        self.levelled = {} if "obs_models" in attempts.given else laws_of_levels(attempts.data, attempts.given)

    def finalists(self) -> list[Candidate]:
        """Student noise is dear beside deviations, so it is dropped once it is beaten."""
        simple = self.simple_clock
        curves = self._noises(simple) if simple and not simple.training.limits.void_the_clock else None
        lines = self._lines()
        trends = self._noises(lines, not curves or curves.has_outliers) if lines else None
        clocks = self._clocks(curves, not trends or trends.has_outliers) if curves else [*filter(None, [simple])]
        splines = [self.attempts.changed(trends.transformed, {"trend": "spline"})] if trends else []
        likeliest = min(self.attempts.tried, key=by_bic, default=None)
        if curves and likeliest is clocks[0] and (likeliest is simple or likeliest.tells_time):
            return [likeliest]  # nothing beyond its noise law has helped
        finalists = [*clocks, *(trends or ()), *splines]
        sound = [each for each in finalists if not each.training.limits.void_the_clock]
        return list(dict.fromkeys(sound or finalists))

    @cached_property
    def simple_clock(self) -> Candidate | None:
        plain = self._plain_clock()
        return plain and self.attempts.better(plain, plain.with_first_age("tau"))

    def _plain_clock(self) -> Candidate | None:
        """A logistic curve, or a line for outcomes on another scale, with as many sources as BIC supports."""
        best = next(filter(None, (self.attempts.fit(self._base(kind)) for kind in (LogisticModel, LinearModel))), None)
        if best is None or "source_dimension" in self.attempts.given:
            return best
        first, most = best, min(len(best.training.blueprint.outcomes) - 1, MOST_SOURCES)
        for step in (1, -1):
            while best is first or (best.training.blueprint.n_sources - first.training.blueprint.n_sources) * step > 0:
                sources = best.training.blueprint.n_sources + step
                recipe = best.recipe.with_({"source_dimension": sources})
                other = self.attempts.fit(recipe) if 0 <= sources <= most else None
                if other is None or other.bic >= best.bic:
                    break
                best = other
        return best

    def _lines(self) -> Candidate | None:
        """With every deviation: a spread that is not needed ends at 0, and BIC would drop some that forecast."""
        base = self._base(TrendModel)
        deviating = Recipe(TrendModel, {"deviations": EVERY_DEVIATION} | base.settings)
        return self.attempts.fit(deviating) or self.attempts.fit(base)

    def _noises(self, model: Candidate, outliers: bool = True) -> Noises:
        robust = self.attempts.better(model, self._student()) if outliers else model
        return Noises(model, robust, self.attempts.better(model, {"transform": "learned"}))

    def _clocks(self, curves: Noises, outliers: bool) -> list[Candidate]:
        """The plain curve with the noise that suits it, a curve of a freer shape, and a curve with serial deviations.

        A clock's effects already give each subject a level and a slope, so more are tried only if the deviations hardly
        fade. If all enter at one time, the clock itself is a trend since entry.
        """
        simple, robust, _ = curves
        shaped = self.attempts.better(simple, {"ends": "learned"})
        if shaped.bic <= robust.bic:
            shaped = self.attempts.better(shaped, {"correlated": True})
        serial = {"deviations": ["serial"]} | ({"trend": "linear"} if simple.entries_differ else {})
        starts = [each for each in curves.close if outliers or each is not robust] or curves.close
        deviating = min((self.attempts.changed(each, serial) for each in starts), key=by_bic)
        if _hardly_fades(deviating):
            deviating = self.attempts.better(deviating, {"deviations": EVERY_DEVIATION})
        return [robust, *[shaped] * (shaped.bic < robust.bic), deviating]

    def _base(self, kind: type) -> Recipe:
        settings = {name: value for name, value in self.attempts.given.items() if name not in ABOUT_EVENTS}
        if isinstance(listed := settings.get("covariates"), dict):
            settings["covariates"] = {target: names for target, names in listed.items() if target != "hazard"}
        return Recipe(kind, settings | ({"obs_models": self.levelled} if self.levelled else {}))

    def _student(self) -> dict[str, Any]:
        outcomes = [name for name in self.attempts.tried[0].training.blueprint.outcomes if name not in self.levelled]
        return (
            {"obs_models": dict.fromkeys(outcomes, "student") | self.levelled if self.levelled else "student"}
            if outcomes
            else {}
        )


def laws_of_levels(data: Data, given: dict[str, Any]) -> dict[str, str]:
    """Outcomes that take only a few consecutive whole numbers. No likelihood can weigh a density against chances."""
    laws, covariates = {}, targets_by_name(ModelSettings(**given), True, False)
    for (name, outcome), column, *seen in zip(data.outcomes.items(), data.values.T, *data.extremes, strict=True):
        low, high = outcome.limits if outcome.declared else seen
        whole = low % 1 == 0 and high % 1 == 0 and not (column % 1 > 0).any()
        censored = data.beyond is not None and data.beyond[:, list(data.outcomes).index(name)].any()
        if name not in covariates and whole and 1 <= high - low < MOST_LEVELS and not (outcome.log or censored):
            laws[name] = "bernoulli" if high - low == 1 else "ordinal"
    return laws


def _hardly_fades(candidate: Candidate) -> bool:
    """Whether it has serial deviations, and all of them are slow. An outcome that has none has a range of 0."""
    ranges = candidate.training.parameters.get("serial_range", np.zeros(1))
    return bool(ranges.any() and ranges[ranges > 0].min() > SLOW * candidate.training.blueprint.scales.follow_up)
