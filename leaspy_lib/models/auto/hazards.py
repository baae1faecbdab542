"""A hazard for a model that was fitted without the events."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from leaspy_lib.data import Data
from leaspy_lib.models.auto.attempts import Attempts
from leaspy_lib.models.auto.candidates import Candidate
from leaspy_lib.models.auto.choice import best_hazard
from leaspy_lib.models.settings import LATENT
from leaspy_lib.parts.hazards.association import LATEST, VALUE

ABOUT_EVENTS = ("nb_events", "association", "baseline_hazard", "hazard_time")
MOST_SAMPLED = 8  # effects, beyond which a hazard on values is too slow for a search


@dataclass
class Hazards:
    attempts: Attempts
    simple_clock: Candidate | None

    def joints(self, finalist: Candidate) -> list[Candidate]:
        """A trend with each hazard, since they change its forecasts. A clock with the one that suits it."""
        if not finalist.has_clock:
            return [self._with_baseline(each) for each in self._with_hazards(finalist)]
        if finalist is self.simple_clock:
            return self._simple_joint
        if _count_personal(finalist):  # a hazard on values follows them, which the simplest clock cannot show
            return self._with_best_hazard(finalist)
        recipes = (finalist.recipe.with_(_of_the_hazard(each.recipe.settings)) for each in self._simple_joint)
        return [*filter(None, (self.attempts.fit(recipe, finalist) for recipe in recipes))]

    @cached_property
    def _simple_joint(self) -> list[Candidate]:
        """The simplest clock chooses the hazard for others, since it is many times quicker to fit."""
        return self._with_best_hazard(self.simple_clock) if self.simple_clock else []

    def _with_best_hazard(self, clock: Candidate) -> list[Candidate]:
        """Or nothing, if every hazard is refused."""
        hazards = self._with_hazards(clock)
        return [self._with_baseline(best_hazard(hazards))] if hazards else []

    def _with_hazards(self, model: Candidate) -> list[Candidate]:
        given = _of_the_hazard(self.attempts.given)
        sampled = model.training.blueprint.structure.n_effects + _count_personal(model)
        suits = {LATENT: model.has_clock, VALUE: sampled <= MOST_SAMPLED, LATEST: True}
        recipes = []
        for association in [given["association"]] if "association" in given else filter(suits.get, suits):
            changes = {"nb_events": count_causes(self.attempts.data, given), "association": association}
            if association != LATENT:  # which already reckons with age
                changes |= model.with_first_age("hazard")
            if association != LATEST and not model.has_clock and "deviations" not in self.attempts.given:
                # A hazard follows the line alone, so a slow serial process would let that line stand for anything.
                changes |= {"deviations": ["level", "slope"]}
            recipes.append(model.recipe.with_(changes | given))
        return [*filter(None, (self.attempts.fit(recipe, model) for recipe in recipes))]

    def _with_baseline(self, joint: Candidate) -> Candidate:
        on_outcomes = joint.training.blueprint.association
        return self.attempts.better(joint, {"baseline_hazard": "spline"}) if on_outcomes else joint


def count_causes(data: Data, given: dict[str, Any]) -> int:
    """As many as are given, or else as the data show."""
    return given.get("nb_events", 0 if data.events is None else int(data.events["EVENT_BOOL"].max()))


def _count_personal(candidate: Candidate) -> int:
    """A subject's levels and slopes, which a hazard on values has to sample."""
    blueprint = candidate.training.blueprint
    return len(blueprint.outcomes) * len({"level", "slope"} & {*blueprint.deviations})


def _of_the_hazard(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in (*ABOUT_EVENTS, "covariates") if name in settings}
