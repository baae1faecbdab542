"""The model that searches for its parts in `fit`, and then answers as any other does."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pandas as pd

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models.auto.attempts import Attempts
from leaspy_lib.models.auto.candidates import Candidate, Recipe
from leaspy_lib.models.auto.hazards import count_causes
from leaspy_lib.models.auto.search import search
from leaspy_lib.models.auto.wording import described, explanation
from leaspy_lib.models.base import build_model
from leaspy_lib.models.family import LinearModel, LogisticModel, TrendModel
from leaspy_lib.models.progression import ProgressionModel
from leaspy_lib.models.settings import FitSettings
from leaspy_lib.models.training import status
from leaspy_lib.models.verdict import verdict_on

SEARCHED_SUBJECTS = 1000
COLUMNS = ["model", "n_parameters", "log_likelihood", "bic", "forecast_score", "coverage", "risk_score", "chosen"]


class AutoModel(ProgressionModel):
    """Chooses a curve or a trend, its parts, the noise law, the sources and the hazard. Settings that are given stay
    fixed.

    After a fit, `candidates` is the table of what was tried, and `chosen` is an unfitted model with the winning
    settings.
    """

    kind = "auto"

    def __init__(self, name: str | None = None, **settings: Any) -> None:
        super().__init__(name, **settings)
        self.candidates = pd.DataFrame(columns=COLUMNS)

    @property
    def chosen(self) -> ProgressionModel:
        self._require_fitted()
        return self._recipe.kind(**self._recipe.settings)

    def clone(self, keep_reference: bool = False) -> Any:
        """With `keep_reference`, the chosen model, whose parameters will mean what this one's do."""
        if not keep_reference:
            return super().clone()
        twin = self.chosen
        twin.hold(self.result, self.visit_design)
        return twin.clone(keep_reference=True)

    @classmethod
    def from_parameters(cls, *arguments: Any, **settings: Any) -> Self:
        raise InputError("Parameters belong to a model with known parts: use LogisticModel or TrendModel.")

    def training_data(self, data: Data) -> Data:
        given = self._given()
        given |= {"nb_events": count_causes(data, given)}
        refusals = []
        for kind in (TrendModel, LogisticModel, LinearModel):
            try:
                return kind(**given).training_data(data)
            except InputError as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _fit(self, data: Data, options: FitSettings, start: ProgressionModel | None) -> None:
        """The search runs on a sample of a large cohort. A finalist whose full fit fails gives way to the next."""
        if start is not None:
            raise InputError(
                "AutoModel finds its own starts. To refit what it chose, use model.chosen.fit(data, start=model)."
            )
        rough = replace(options, n_iter=None, n_burn_in_iter=None, progress_bar=False, checkpoint=None)
        step = -(-data.n_subjects // SEARCHED_SUBJECTS)
        sample = data if step == 1 else _sample(data, step)
        attempts, fits = Attempts(self._given(), sample, rough, partial(_announced, options)), []
        for standing in search(attempts):
            warm = standing.finalist.result if step == 1 else None
            training, used = standing.finalist.recipe.fitted(data, options, warm)
            fits.append((standing, training, used))
            if options.n_iter or (verdict_on(training)[0] and not training.limits.void_the_clock):
                break
        else:
            if not fits:
                raise attempts.refusals[-1]
            del fits[1:]  # none is sound, so the first choice stands
        *unsound, (standing, training, used) = fits
        self._choose(standing.finalist.recipe)
        self._conclude(training, used)
        self.candidates = _table(attempts.tried, standing.finalist)
        first = unsound[0][0].finalist if unsound else None
        self.notes.insert(0, explanation(standing, first, attempts.tried, sample.n_subjects if step > 1 else None))

    def _given(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.settings.items()
            if value is not None and (name, value) != ("delayed_entry", True)
        }

    def _choose(self, recipe: Recipe) -> None:
        self._recipe, self.curve, self.shared_speed = recipe, recipe.kind.curve, recipe.kind.shared_speed

    def _state(self) -> dict[str, Any]:
        chosen = {"kind": self._recipe.kind.kind, "settings": self._recipe.settings}
        table = self.candidates.astype(object).where(self.candidates.notna(), None)
        return super()._state() | {"chosen": chosen, "candidates": table.to_dict("list")}

    def _restore(self, state: dict[str, Any]) -> None:
        chosen = build_model(state["chosen"]["kind"], **state["chosen"]["settings"])
        if not isinstance(chosen, ProgressionModel) or isinstance(chosen, AutoModel):
            raise ValueError("What was chosen is not a member of the family.")
        self._choose(Recipe(type(chosen), state["chosen"]["settings"]))
        super()._restore(state)
        self.candidates = pd.DataFrame(state["candidates"], columns=COLUMNS).astype(dict.fromkeys(COLUMNS[2:-1], float))


@contextmanager
def _announced(options: FitSettings, recipe: Recipe) -> Iterator[None]:
    with status(options) as show:
        show(f"trying {described(recipe)}")
        yield


def _sample(data: Data, step: int) -> Data:
    """Subjects chosen by a hash of their IDs, with some of every cause of event and of every category."""
    ranks = pd.Series(pd.util.hash_array(data.ids.astype(str).to_numpy(object), categorize=False))
    frames = [frame for frame in (data.covariates, data.events) if frame is not None]
    groups = [column.to_numpy() for frame in frames for _, column in frame.items() if column.nunique() <= 30]
    kept = ranks.rank(method="first") <= data.n_subjects // step
    for group in groups:
        kept |= ranks.groupby(group).rank(method="first") <= 5
    return data.take(kept.to_numpy())


def _table(tried: list[Candidate], winner: Candidate) -> pd.DataFrame:
    """A score is missing where the search had no need of it."""
    rows = []
    for each in tried:
        blueprint, scored = each.training.blueprint, vars(each)
        row = {"model": described(each.recipe, blueprint), "n_parameters": blueprint.structure.n_parameters}
        if "forecasts" in scored:
            row |= {"forecast_score": each.forecasts.losses.sum(), "coverage": each.forecasts.coverage}
        if "risk_losses" in scored:
            row |= {"risk_score": each.risk_losses.sum()}
        rows.append(row | each.criteria | {"chosen": each is winner})
    return pd.DataFrame(rows, columns=COLUMNS)
