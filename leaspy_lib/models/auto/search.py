"""The search: BIC says which parts the cohort supports, and predictions decide among the models that it leaves."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models.auto.candidates import Candidate, Recipe
from leaspy_lib.models.auto.choice import best_hazard, by_bic, ranked
from leaspy_lib.models.covariates import FIRST_AGE, targets_by_name
from leaspy_lib.models.family import LinearModel, LogisticModel, TrendModel
from leaspy_lib.models.settings import LATENT, FitSettings, ModelSettings
from leaspy_lib.parts.hazards.association import LATEST, VALUE

ABOUT_EVENTS = ("nb_events", "association", "baseline_hazard", "hazard_time")
EVERY_DEVIATION = ["level", "slope", "serial"]
MOST_LEVELS, MOST_SOURCES, MOST_SAMPLED = 7, 6, 8
SLOW = 2  # in follow-ups: a serial process with a longer range may stand in for a personal line
CLOSE = 0.75  # a gain in BIC is close to another from this share of it on


class Standing(NamedTuple):
    """A finalist, and the contest that placed it: there it is `entered`, perhaps still without its hazard."""

    finalist: Candidate
    entered: Candidate
    contest: list[Candidate]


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


class Search:
    """Settings that are `given` stay fixed. Parts are added one at a time, each starting from the fit before."""

    def __init__(
        self,
        given: dict[str, Any],
        data: Data,
        options: FitSettings,
        announced: Callable[[Recipe], AbstractContextManager],
    ) -> None:
        self.given, self.data, self.options, self.announced = given, data, options, announced
        self.tried: list[Candidate] = []
        self.refusals: list[InputError] = []
        self.levelled = {} if "obs_models" in given else laws_of_levels(data, given)
        self.n_events = 0 if data.events is None else count_causes(data, given)

    def ranking(self) -> Iterator[Standing]:
        """The finalists, best first. Hazards are dear, so only those who are asked for get one."""
        contest = ranked(self._finalists())
        if not self.n_events:
            yield from (Standing(each, each, contest) for each in contest)
            return
        waiting = [*contest]
        while waiting:
            # A clock gains more from a hazard than a trend does, so the best one may yet overtake a leading trend.
            heat = dict.fromkeys([waiting[0], *[each for each in waiting if each.tells_time][:1]])
            waiting = [each for each in waiting if each not in heat]
            origins = {joint: each for each in heat for joint in self._joints(each)}
            for joint in (final := ranked([*origins])):
                yield Standing(joint, joint, final) if len(final) > 1 else Standing(joint, origins[joint], contest)

    def _finalists(self) -> list[Candidate]:
        """Without the events. Student noise is dear beside deviations, so it is dropped once it is beaten."""
        simple = self._simple_clock
        curves = self._noises(simple) if simple and not simple.training.limits.void_the_clock else None
        lines = self._lines()
        trends = self._noises(lines, not curves or curves.has_outliers) if lines else None
        clocks = self._clocks(curves, not trends or trends.has_outliers) if curves else [*filter(None, [simple])]
        finalists = [*clocks, *trends, self._with(trends.transformed, {"trend": "spline"})] if trends else clocks
        if curves and (first := clocks[0]) is min(self.tried, key=by_bic) and (first is simple or first.tells_time):
            return [first]  # nothing beyond its noise law has helped
        sound = [each for each in finalists if not each.training.limits.void_the_clock]
        return list(dict.fromkeys(sound or finalists))

    @cached_property
    def _simple_clock(self) -> Candidate | None:
        plain = self._plain_clock()
        return plain and self._better(plain, self._with_first_age(plain, "tau"))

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

    def _lines(self) -> Candidate | None:
        """With every deviation: a spread that is not needed ends at 0, and BIC would drop some that forecast."""
        base = self._base(TrendModel)
        return self._try(Recipe(TrendModel, {"deviations": EVERY_DEVIATION} | base.settings)) or self._try(base)

    def _noises(self, model: Candidate, outliers: bool = True) -> Noises:
        robust = self._better(model, self._student()) if outliers else model
        return Noises(model, robust, self._better(model, {"transform": "learned"}))

    def _clocks(self, curves: Noises, outliers: bool) -> list[Candidate]:
        """The plain curve with the noise that suits it, a curve of a freer shape, and a curve with serial deviations.

        A clock's effects already give each subject a level and a slope, so more are tried only if the deviations hardly
        fade. If all enter at one time, the clock itself is a trend since entry.
        """
        simple, robust, _ = curves
        shaped = self._better(simple, {"ends": "learned"})
        if shaped.bic <= robust.bic:
            shaped = self._better(shaped, {"correlated": True})
        serial = {"deviations": ["serial"]} | ({"trend": "linear"} if _entries_differ(simple) else {})
        starts = [each for each in curves.close if outliers or each is not robust] or curves.close
        deviating = min((self._with(each, serial) for each in starts), key=by_bic)
        if _hardly_fades(deviating):
            deviating = self._better(deviating, {"deviations": EVERY_DEVIATION})
        return [robust, *[shaped] * (shaped.bic < robust.bic), deviating]

    def _joints(self, finalist: Candidate) -> list[Candidate]:
        """A trend with each hazard, since they change its forecasts. A clock with the one that suits it."""
        if not finalist.has_clock:
            return [self._with_baseline(each) for each in self._with_hazards(finalist)]
        if finalist is self._simple_clock:
            return self._simple_joint
        if _count_personal(finalist):  # a hazard on values follows them, which the simplest clock cannot show
            return self._with_best_hazard(finalist)
        recipes = (finalist.recipe.with_(_of_the_hazard(each.recipe.settings)) for each in self._simple_joint)
        return [*filter(None, (self._try(recipe, finalist) for recipe in recipes))]

    @cached_property
    def _simple_joint(self) -> list[Candidate]:
        """The simplest clock chooses the hazard for others, since it is many times quicker to fit."""
        return self._with_best_hazard(self._simple_clock) if self._simple_clock else []

    def _with_best_hazard(self, clock: Candidate) -> list[Candidate]:
        """Or nothing, if every hazard is refused."""
        hazards = self._with_hazards(clock)
        return [self._with_baseline(best_hazard(hazards))] if hazards else []

    def _with_hazards(self, model: Candidate) -> list[Candidate]:
        given, sampled = (
            _of_the_hazard(self.given),
            model.training.blueprint.structure.n_effects + _count_personal(model),
        )
        suits = {LATENT: model.has_clock, VALUE: sampled <= MOST_SAMPLED, LATEST: True}
        recipes = []
        for association in [given["association"]] if "association" in given else filter(suits.get, suits):
            changes = {"nb_events": self.n_events, "association": association}
            if association != LATENT:  # which already reckons with age
                changes |= self._with_first_age(model, "hazard")
            if association != LATEST and not model.has_clock and "deviations" not in self.given:
                # A hazard follows the line alone, so a slow serial process would let that line stand for anything.
                changes |= {"deviations": ["level", "slope"]}
            recipes.append(model.recipe.with_(changes | given))
        return [*filter(None, (self._try(recipe, model) for recipe in recipes))]

    def _with_baseline(self, joint: Candidate) -> Candidate:
        return self._better(joint, {"baseline_hazard": "spline"}) if joint.training.blueprint.association else joint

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
        if not _entries_differ(candidate):
            return {}
        listed = candidate.recipe.settings.get("covariates") or {}
        return {"covariates": listed | {target: [FIRST_AGE]}} if isinstance(listed, dict) else {}

    def _better(self, current: Candidate, changes: dict[str, Any]) -> Candidate:
        return min(current, self._with(current, changes), key=by_bic)

    def _with(self, current: Candidate, changes: dict[str, Any]) -> Candidate:
        """With those of the changes that are allowed, or else as it is."""
        allowed = {name: value for name, value in changes.items() if name not in self.given}
        return (self._try(current.recipe.with_(allowed), current) if allowed else None) or current

    def _try(self, recipe: Recipe, warm: Candidate | None = None) -> Candidate | None:
        try:
            with self.announced(recipe):
                candidate = Candidate(
                    recipe, *recipe.fitted(self.data, self.options, warm.result if warm else None, rough=True)
                )
                candidate.bic  # noqa: B018 (it refuses data that the model finds impossible)
        except InputError as refusal:
            self.refusals.append(refusal)
            return None
        self.tried.append(candidate)
        return candidate


def count_causes(data: Data, given: dict[str, Any]) -> int:
    """As many as are given, or else as the data show."""
    return given.get("nb_events", 0 if data.events is None else int(data.events["EVENT_BOOL"].max()))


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


def _entries_differ(candidate: Candidate) -> bool:
    return candidate.training.blueprint.scales.entries_differ


def _hardly_fades(candidate: Candidate) -> bool:
    """Whether it has serial deviations, and all of them are slow. An outcome that has none has a range of 0."""
    ranges = candidate.training.parameters.get("serial_range", np.zeros(1))
    return bool(ranges.any() and ranges[ranges > 0].min() > SLOW * candidate.training.blueprint.scales.follow_up)


def _count_personal(candidate: Candidate) -> int:
    """A subject's levels and slopes, which a hazard on values has to sample."""
    blueprint = candidate.training.blueprint
    return len(blueprint.outcomes) * len({"level", "slope"} & {*blueprint.deviations})


def _of_the_hazard(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in (*ABOUT_EVENTS, "covariates") if name in settings}
