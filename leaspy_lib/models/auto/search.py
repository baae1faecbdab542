"""The search: BIC says which parts the cohort supports, and forecasts decide among the models that it leaves."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models.auto.candidates import Candidate, Recipe
from leaspy_lib.models.covariates import FIRST_AGE, targets_by_name
from leaspy_lib.models.family import LinearModel, LogisticModel, TrendModel
from leaspy_lib.models.settings import FitSettings, ModelSettings

ABOUT_EVENTS = ("nb_events", "association", "baseline_hazard", "hazard_time")
EVERY_DEVIATION = ["level", "slope", "serial"]
MOST_LEVELS, MOST_SOURCES, MOST_SAMPLED = 7, 6, 8
LEAST_COVERAGE = 0.935
FAIR_COVERAGE, DEAREST = 0.92, 0.03  # from there on, more coverage is worth at most this share of the forecast score
NO_WORSE = 0.004  # a share of the forecast score that counts as a tie, unless the difference is clear


class Search:
    """Settings that are `given` stay fixed. Parts are added one at a time, each starting from the fit before."""

    def __init__(
        self, given: dict[str, Any], data: Data, options: FitSettings, report: Callable[[Recipe], None]
    ) -> None:
        self.given, self.data, self.options, self.report = given, data, options, report
        self.tried: list[Candidate] = []
        self.refusals: list[InputError] = []
        self.levelled = {} if "obs_models" in given else laws_of_levels(data, given)
        self.has_events = data.events is not None and given.get("nb_events") != 0

    def ranking(self) -> list[Candidate]:
        """The finalists, best first."""
        plain = self._plain_clock()
        clocks = [] if plain is None else self._clocks(plain)
        trends = self._trends()
        if not (clocks or trends):
            raise self.refusals[-1]
        if clocks and clocks[0] is min(self.tried, key=_bic) and not clocks[0].training.limits.void_the_clock:
            clocks, trends = clocks[:1], []  # nothing beyond Leaspy's model has helped
        finalists = [each for each in (*clocks, *trends) if not each.training.limits.void_the_clock] or [
            *clocks,
            *trends,
        ]
        if self.has_events:
            finalists = self._with_hazards(finalists)
        ranked: list[Candidate] = []
        while finalists:
            ranked.append(_best(finalists))
            finalists.remove(ranked[-1])
        return ranked

    def _plain_clock(self) -> Candidate | None:
        """A logistic curve, or a line for outcomes on another scale, with as many sources as BIC supports."""
        best = next(filter(None, (self._try(self._base(kind)) for kind in (LogisticModel, LinearModel))), None)
        if best is None or "source_dimension" in self.given:
            return best
        first, most = best, min(len(best.training.blueprint.outcomes) - 1, MOST_SOURCES)
        for step in (1, -1):
            while best is first or (best.training.blueprint.n_sources - first.training.blueprint.n_sources) * step > 0:
                sources = best.training.blueprint.n_sources + step
                other = self._try(best.recipe.with_({"source_dimension": sources})) if 0 <= sources <= most else None
                if other is None or other.bic >= best.bic:
                    break
                best = other
        return best

    def _clocks(self, plain: Candidate) -> list[Candidate]:
        """The plain curve with the noise that suits it, a curve of a freer shape, and a curve with deviations."""
        simple = self._better(plain, self._with_first_age(plain, "tau"))
        if simple.training.limits.void_the_clock:
            return [simple]
        robust = self._better(simple, self._student())
        shaped = self._better(self._better(simple, {"ends": "learned"}), {"correlated": True})
        transformed = self._better(simple, {"transform": "learned"})
        deviating = self._with(transformed, {"deviations": EVERY_DEVIATION, "trend": "linear"})
        return list(dict.fromkeys([robust, *[shaped] * (shaped.bic < robust.bic), deviating]))

    def _trends(self) -> list[Candidate]:
        """With the values as they stand, with a transform, and the better of those as a spline.

        They have every kind of deviation: a spread that is not needed ends at 0, and BIC would drop some that forecast.
        """
        base = self._base(TrendModel)
        lines = self._try(Recipe(TrendModel, {"deviations": EVERY_DEVIATION} | base.settings)) or self._try(base)
        if lines is None:
            return []
        transformed = self._better(lines, {"transform": "learned"})
        finalists = [self._better(lines, self._student()), transformed, self._with(transformed, {"trend": "spline"})]
        return list(dict.fromkeys(finalists))

    def _with_hazards(self, finalists: list[Candidate]) -> list[Candidate]:
        """Each with the hazard that suits it best. Only the first clock and the best of either kind are kept."""
        clocks, trends = ([each for each in finalists if each.has_clock == wanted] for wanted in (True, False))
        kept = dict.fromkeys([*clocks[:1], *(min(each, key=_bic) for each in (clocks, trends) if each)])
        joint = []
        for finalist in kept:
            if fitted := list(filter(None, (self._try(recipe, finalist) for recipe in self._hazards(finalist)))):
                best = min(fitted, key=_bic)
                if best.training.blueprint.association:
                    best = self._better(
                        self._better(best, self._with_first_age(best, "hazard")), {"baseline_hazard": "spline"}
                    )
                joint.append(best)
        if not joint:
            raise self.refusals[-1]
        return joint

    def _hazards(self, finalist: Candidate) -> Iterator[Recipe]:
        blueprint, given = (
            finalist.training.blueprint,
            {name: self.given[name] for name in (*ABOUT_EVENTS, "covariates") if name in self.given},
        )
        recipe = finalist.recipe.with_({"nb_events": self.given.get("nb_events") or _count_causes(self.data)} | given)
        if "association" in given:
            yield recipe
            return
        sampled = blueprint.structure.n_effects + len(blueprint.outcomes) * len(
            {"level", "slope"} & {*blueprint.deviations}
        )
        for association, suits in (
            ("latent", finalist.has_clock),
            ("latest", True),
            ("value", sampled <= MOST_SAMPLED),
        ):
            if suits:
                yield recipe.with_({"association": association})

    def _base(self, kind: type) -> Recipe:
        """Without the events, which come last."""
        settings = {name: value for name, value in self.given.items() if name not in ABOUT_EVENTS}
        if isinstance(listed := settings.get("covariates"), dict):
            settings["covariates"] = {target: names for target, names in listed.items() if target != "hazard"}
        return Recipe(kind, settings | ({"obs_models": self.levelled} if self.levelled else {}))

    def _student(self) -> dict[str, Any]:
        outcomes = [name for name in self.tried[0].training.blueprint.outcomes if name not in self.levelled]
        return (
            {"obs_models": dict.fromkeys(outcomes, "student") | self.levelled if self.levelled else "student"}
            if outcomes
            else {}
        )

    def _with_first_age(self, candidate: Candidate, target: str) -> dict[str, Any]:
        """People who enrol because they are ill do so at an age that says much of their onset and hazard."""
        if not candidate.training.blueprint.scales.entries_differ:
            return {}
        listed = candidate.recipe.settings.get("covariates") or {}
        return {"covariates": listed | {target: [FIRST_AGE]}} if isinstance(listed, dict) else {}

    def _better(self, current: Candidate, changes: dict[str, Any]) -> Candidate:
        return min(current, self._with(current, changes), key=_bic)

    def _with(self, current: Candidate, changes: dict[str, Any]) -> Candidate:
        """With those of the changes that are allowed, or else as it is."""
        allowed = {name: value for name, value in changes.items() if name not in self.given}
        return (self._try(current.recipe.with_(allowed), current) if allowed else None) or current

    def _try(self, recipe: Recipe, warm: Candidate | None = None) -> Candidate | None:
        self.report(recipe)
        try:
            candidate = Candidate(
                recipe, *recipe.fitted(self.data, self.options, warm.result if warm else None, rough=True)
            )
            candidate.bic  # noqa: B018 (it refuses data that the model finds impossible)
        except InputError as refusal:
            self.refusals.append(refusal)
            return None
        self.tried.append(candidate)
        return candidate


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


def _count_causes(data: Data) -> int:
    return 1 if data.events is None else max(int(data.events["EVENT_BOOL"].max()), 1)


def _bic(candidate: Candidate) -> float:
    return candidate.bic


def _score(candidate: Candidate) -> float:
    return float(candidate.forecasts.losses.sum())


def covers(candidate: Candidate, finalists: list[Candidate]) -> bool:
    """Unless its 95% intervals clearly cover too little, while another's cover more."""
    _, coverage, error = candidate.forecasts
    return coverage >= min(LEAST_COVERAGE, 0.95 - 2 * error, max(each.forecasts.coverage for each in finalists) - 0.005)


def _best(finalists: list[Candidate]) -> Candidate:
    """Among those whose intervals cover, the best forecaster; but a clock if it is no worse, then the lowest BIC."""
    if len(finalists) == 1:
        return finalists[0]
    covering = [each for each in finalists if covers(each, finalists)]
    fair = [each for each in finalists if each.forecasts.coverage >= FAIR_COVERAGE]
    if fair and min(map(_score, covering)) > (1 + DEAREST) * min(map(_score, fair)):
        covering = fair
    leader = min(covering, key=_score)

    def is_no_worse(other: Candidate) -> bool:
        gaps = other.forecasts.losses - leader.forecasts.losses
        return bool(gaps.sum() <= min(NO_WORSE * _score(leader), 2 * np.linalg.norm(gaps - gaps.mean())))

    return min(filter(is_no_worse, covering), key=lambda each: (not each.has_clock, each.bic))
