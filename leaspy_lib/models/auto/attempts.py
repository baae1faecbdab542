"""Rough fits of one cohort, and the record of them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models.auto.candidates import Candidate, Recipe, by_bic
from leaspy_lib.models.settings import FitSettings


@dataclass
class Attempts:
    """Settings that are `given` stay fixed. Each change starts from the fit before it."""

    given: dict[str, Any]
    data: Data
    options: FitSettings
    announced: Callable[[Recipe], AbstractContextManager]
    tried: list[Candidate] = field(default_factory=list)
    refusals: list[InputError] = field(default_factory=list)

    def better(self, current: Candidate, changes: dict[str, Any]) -> Candidate:
        return min(current, self.changed(current, changes), key=by_bic)

    def changed(self, current: Candidate, changes: dict[str, Any]) -> Candidate:
        """With those of the changes that are allowed, or else as it is."""
        allowed = {name: value for name, value in changes.items() if name not in self.given}
        return (self.fit(current.recipe.with_(allowed), current) if allowed else None) or current

    def fit(self, recipe: Recipe, start: Candidate | None = None) -> Candidate | None:
        """None if the recipe does not suit the cohort."""
        warm = start.result if start else None
        try:
            with self.announced(recipe):
                candidate = Candidate(recipe, *recipe.fitted(self.data, self.options, warm, rough=True))
                candidate.bic  # noqa: B018 (it refuses data that the model finds impossible)
        except InputError as refusal:
            self.refusals.append(refusal)
            return None
        self.tried.append(candidate)
        return candidate
