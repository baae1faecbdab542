"""A model that the search tries: its fit, its likelihood, and how well it predicts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from leaspy_lib.data import Data
from leaspy_lib.estimation.inference.likelihood import marginal_likelihood
from leaspy_lib.estimation.starts.rivals import extended
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.covariates import FIRST_AGE
from leaspy_lib.models.design import VisitDesign
from leaspy_lib.models.landmarks import choose_windows, follow_up, landmark_risks
from leaspy_lib.models.limits import WIDE_SPANS, Limits
from leaspy_lib.models.parameters import arrays
from leaspy_lib.models.planning import plan
from leaspy_lib.models.prediction.posteriors import Posteriors
from leaspy_lib.models.progression import ProgressionModel
from leaspy_lib.models.result import Result
from leaspy_lib.models.scores import PROBABILITIES, censoring_weights, crps, visit_ranks
from leaspy_lib.models.settings import FitSettings, choose_device
from leaspy_lib.models.training import Training, criteria, train
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.parameter import Values

KNOWN_VISITS, MOST_FORECASTS = 2, 2500


class Recipe(NamedTuple):
    kind: type[ProgressionModel]
    settings: dict[str, Any]

    def with_(self, changes: dict[str, Any]) -> "Recipe":
        return Recipe(self.kind, self.settings | changes)

    def fitted(
        self,
        data: Data,
        options: FitSettings,
        warm: Result | None = None,
        rough: bool = False,
        reference: Blueprint | None = None,
    ) -> tuple[Training, Data]:
        """From the parameters that it shares with a `warm` fit, if there is one."""
        model = self.kind(**self.settings)
        blueprint, data, cohort = plan(model.resolved_settings, model.curve, model.shared_speed, data, reference)
        start = _warm_start(blueprint, cohort, warm) if warm else None
        return train(
            blueprint, data, cohort, options, choose_device(options.device, data.values.size), start, rough
        ), data


class Forecasts(NamedTuple):
    losses: np.ndarray  # (N,) each subject's share of the mean CRPS, in spreads of the outcomes
    coverage: float
    coverage_error: float  # with each subject counting once


@dataclass(eq=False)
class Candidate:
    recipe: Recipe
    training: Training
    data: Data

    @cached_property
    def result(self) -> Result:
        return Result(self.training.blueprint, self.training.parameters)

    @property
    def has_clock(self) -> bool:
        return self.training.blueprint.curve is not None

    @property
    def tells_time(self) -> bool:
        """Whether it has a clock that says more than a trend: not if onsets spread wider than the cohort lasts."""
        wide = Limits.of(self.training.parameters, self.training.cohort, 1 / WIDE_SPANS).flat
        return self.has_clock and not wide.any()

    @property
    def entries_differ(self) -> bool:
        return self.training.blueprint.scales.entries_differ

    def with_first_age(self, target: str) -> dict[str, Any]:
        """A change of settings. People who enrol because they are ill do so at an age that says much of their onset
        and hazard."""
        listed = self.recipe.settings.get("covariates") or {}
        suits = self.entries_differ and isinstance(listed, dict)
        return {"covariates": listed | {target: [FIRST_AGE]}} if suits else {}

    @cached_property
    def criteria(self) -> dict[str, float]:
        device, cohort = self.training.fit.space.device, self.training.cohort
        likelihood = marginal_likelihood(self.result.density(device), cohort, device, rough=True)
        return criteria(likelihood, self.training.blueprint.structure.n_parameters, len(cohort))

    @property
    def bic(self) -> float:
        return self.criteria["bic"]

    @cached_property
    @torch.inference_mode()
    def forecasts(self) -> Forecasts:
        """Of later visits from each subject's first two. The few parameters hardly remember any one subject."""
        blueprint, data = self.training.blueprint, self.data.without_events()
        known = visit_ranks(data) < min(KNOWN_VISITS, data.visit_counts.max() - 1)
        later = np.flatnonzero(~known)[:: -(-int((~known).sum()) // MOST_FORECASTS)]
        subjects, observed = data.subject_of_visit[later], self.training.cohort.values[later]
        posteriors = Posteriors(
            blueprint,
            self.result.density(self.training.fit.space.device),
            blueprint.cohort(data.keep_visits(known)),
            draws=127,
        )
        quantiles = posteriors.forecast(subjects, data.times[later], PROBABILITIES.tolist(), noisy=True)[0]
        confined = np.isin(blueprint.engine_names, blueprint.confined)
        quantiles[:, confined] = quantiles[:, confined].clip(0, 1)
        errors, seen = observed[..., None] - quantiles, ~np.isnan(observed)
        spreads = np.array([blueprint.scales.spreads[name] for name in blueprint.engine_names])
        covered = (errors[..., 0] >= -1e-9) & (errors[..., -1] <= 1e-9)
        coverage = float(covered[seen].mean())
        losses, surplus = (
            np.bincount(subjects, np.where(seen, each, 0).sum(1), data.n_subjects) / seen.sum()
            for each in (crps(quantiles, observed) / spreads, covered - coverage)
        )
        return Forecasts(losses, coverage, float(np.linalg.norm(surplus)))

    @cached_property
    def risk_losses(self) -> np.ndarray:
        """(N,) each subject's share of the Brier score, summed over causes, at the landmarks of an evaluation."""
        model = self.recipe.kind(**self.recipe.settings).to(self.training.fit.space.device)
        model.hold(self.result, VisitDesign.of(self.data))
        (times, causes), losses, scored = follow_up(self.data), np.zeros(self.data.n_subjects), 0
        had = causes[:, None] == np.arange(1, model.n_events + 1)
        for landmark, horizon in choose_windows(self.data, None, None, None):
            at_risk = times > landmark
            risks = landmark_risks(model, self.data.take(at_risk), landmark, [horizon])[:, 0]
            errors = (had & (times <= horizon)[:, None])[at_risk] - risks
            losses[at_risk] += censoring_weights(times[at_risk], causes[at_risk], horizon) * (errors**2).sum(1)
            scored += at_risk.sum()
        return losses / max(scored, 1)


def by_bic(candidate: Candidate) -> float:
    return candidate.bic


def _warm_start(blueprint: Blueprint, cohort: ScaledCohort, warm: Result) -> Values:
    """Parameters are matched as users see them, since the engine's order of the outcomes may differ."""
    structure = blueprint.structure

    def with_warm(values: Values) -> Values:
        own = arrays(blueprint, structure.report(values))
        shared = {name: each for name, each in warm.parameters.items() if name in own and each.shape == own[name].shape}
        return Result(blueprint, own | shared).values

    found = with_warm(structure.first_values())
    return with_warm(
        extended(
            structure,
            warm.blueprint.structure,
            {name: found[name] for name in found.keys() & warm.values.keys()},
            cohort,
        )
    )
