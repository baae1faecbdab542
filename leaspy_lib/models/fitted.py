"""A progression model's parameters: how they are fitted, reported and stored."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from leaspy_lib.data import Data, Outcome, check_scale
from leaspy_lib.errors import InputError
from leaspy_lib.estimation.likelihood import Likelihood, marginal_likelihood
from leaspy_lib.models import summary
from leaspy_lib.models.base import Model
from leaspy_lib.models.blueprint import Blueprint, top_levels
from leaspy_lib.models.covariates import Covariate, targets_by_name
from leaspy_lib.models.fitting import Training, notes_on, train
from leaspy_lib.models.parameters import canonical, centred, checked, named, tabled
from leaspy_lib.models.planning import laws_by_outcome, plan
from leaspy_lib.models.settings import FitSettings, ModelSettings, choose_device
from leaspy_lib.models.simulation import VisitDesign
from leaspy_lib.parts.geometry import Curve
from leaspy_lib.parts.population import Population

FARTHEST_ENTRY = 8  # spreads of age, beyond which new data must be on another time scale
UNCERTAINTY = ["std_error", "lower", "upper"]


class FittedModel(Model):
    """The half of `ProgressionModel` that concerns the population. Its only state is what `save` writes."""

    curve: ClassVar[Curve]
    shared_speed: ClassVar[bool] = False
    default_events: ClassVar[int | None] = 0
    default_clusters: ClassVar[int] = 1

    def __init__(self, name: str | None = None, **settings: Any) -> None:
        super().__init__(**asdict(ModelSettings.of({"name": name, **settings})))
        self.device = torch.device("cpu")
        self._training: Training | None = None
        self._reference: list[Covariate] = []

    def clone(self, keep_reference: bool = False) -> Self:
        """With `keep_reference`, its parameters will describe a subject with the same covariates as this model's do."""
        clone = super().clone()
        clone._reference = self.blueprint.covariates if keep_reference else []
        return clone

    def fit(self, data: Data, algorithm: str = "mcmc_saem", **settings: Any) -> Self:
        """Maximise the marginal likelihood, in place. A failed fit leaves the model as it was.

        seed: the same seed gives the same result on one platform; 0 by default.
        n_iter: run exactly this many iterations, instead of stopping at convergence.
        n_burn_in_iter: average all iterations after these, instead of those after the fit has settled.
        device: cpu (default), cuda or auto. Predictions then use it too.
        progress_bar: shown by default, in a terminal or a notebook.
        checkpoint: a file that a long fit writes as it goes, resumes from, and removes at its end.
        start: a model with the same outcomes and parts, to start from instead of racing several starts.
        """
        options = FitSettings.of(algorithm, settings)
        if not isinstance(data, Data):
            raise InputError(f"Expected a Data, not a {type(data).__name__}: use Data.from_dataframe or Data.read.")
        if not isinstance(options.start, FittedModel | None):
            raise InputError("start must be a fitted progression model. Open a file with load().")
        device = choose_device(options.device, data.values.size)
        reference = self._reference if options.start is None else options.start.blueprint.covariates
        blueprint, data = plan(self._resolved_settings(), self.curve, self.shared_speed, data, reference)
        start = None if options.start is None else tabled(blueprint, options.start._as_start_for(blueprint))
        training = train(blueprint, data, options, device, start)
        self._adopt(blueprint, training.parameters, VisitDesign.of(data))
        self._training, self.device, self.notes = training, device, notes_on(blueprint, data, training.cohort)
        self.converged, self.verdict = training.verdict()
        self._remember(data)
        return self

    @classmethod
    def from_parameters(
        cls, parameters: Mapping[str, Any], outcomes: Mapping[str, Outcome] | Sequence[str], **settings: Any
    ) -> Self:
        """A model with known parameters, named as in `parameters`. Means and effects that are left out are 0.

        Its covariates are numbers counted from 0, and are simulated as 0/1 flags unless their values are given.
        """
        model = cls(**settings)
        chosen = model._resolved_settings()
        declared = dict(outcomes) if isinstance(outcomes, Mapping) else dict.fromkeys(outcomes, Outcome())
        laws, n_events = laws_by_outcome(chosen, list(declared)), np.size(parameters.get("nu", []))
        targets = targets_by_name(chosen.covariates, n_events > 0)
        spread = float(np.mean(parameters.get("tau_std", 1)))
        blueprint = Blueprint(
            cls.curve,
            cls.shared_speed,
            declared,
            laws,
            top_levels(laws, declared),
            [name for name, outcome in declared.items() if outcome.declared],
            [Covariate(name, acts_on, [], [0.5, 0.5]) for name, acts_on in targets.items()],
            np.size(parameters.get("mixing_matrix", [])) // len(declared),
            np.size(parameters.get("probs", 1)),
            n_events,
            chosen.delayed_entry,
            spread,
        )
        values = checked(blueprint, dict(parameters))
        model._adopt(
            blueprint, values, VisitDesign(6, spread / 6, 0.1, float(values["tau_mean"].mean()) - spread / 2, spread)
        )
        model.settings |= {
            "source_dimension": blueprint.n_sources,
            "n_clusters": blueprint.n_clusters,
            "nb_events": n_events,
        }
        model.verdict = "Not fitted here: its parameters were given."
        return model

    def canonical(self) -> Self:
        """The same law of the data, with effects centred and sources rotated as a fit reports them.

        Compare refits with this when a model was given or imported. Its individual parameters are not the original's.
        """
        values = named(self.blueprint, canonical(centred(tabled(self.blueprint, self._parameters))))
        model = self.clone().to(self.device)
        model._adopt(self.blueprint, {name: value[0].numpy() for name, value in values.items()}, self.visit_design)
        model.verdict = self.verdict
        return model

    def to(self, device: str | torch.device) -> Self:
        """Predict and simulate on this device from now on."""
        self.device = choose_device(device)
        self.__dict__.pop("_population", None)
        return self

    @property
    def blueprint(self) -> Blueprint:
        self._require_fitted()
        return self._blueprint

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """On the model's scale, with outcomes in the order of `outcomes`."""
        self._require_fitted()
        return {name: value.copy() for name, value in self._parameters.items()}

    @property
    def covariate_columns(self) -> list[str]:
        return self.blueprint.covariate_columns

    @property
    def noise_laws(self) -> dict[str, str]:
        return dict(self.blueprint.laws)

    @property
    def n_sources(self) -> int:
        return self.blueprint.n_sources

    @property
    def n_events(self) -> int:
        return self.blueprint.n_events

    @property
    def n_clusters(self) -> int:
        return self.blueprint.n_clusters

    @property
    def n_parameters(self) -> int:
        return self.blueprint.structure.n_parameters

    @cached_property
    def traces(self) -> pd.DataFrame:
        """By iteration: a rough log-likelihood, and every row of the summary."""
        self._require_fitted()
        return (
            self._training.traces() if self._training else pd.DataFrame({"log_likelihood": []}).rename_axis("iteration")
        )

    @cached_property
    def fit_metrics(self) -> dict[str, float]:
        """On the cohort that the model was fitted on; empty if it was not fitted here."""
        self._require_fitted()
        if not (training := self._training):
            return {}
        (likelihood, _, entropy), n_subjects = training.appraisal, len(training.cohort)
        metrics = self._criteria(likelihood, n_subjects)
        metrics |= {"n_iterations": len(training.fit.trace.theta), "seconds": training.seconds}
        if self.n_clusters > 1:
            metrics["entropy"] = 1 - entropy / (n_subjects * float(np.log(self.n_clusters)))
            metrics["icl"] = metrics["bic"] + 2 * entropy
        return metrics

    def estimates(self) -> pd.Series:
        """The first column of `summary`, without the work of the others."""
        runs = {name: torch.from_numpy(value)[None] for name, value in self.parameters.items()}
        return summary.estimates(self.blueprint, runs).iloc[0].rename("estimate").rename_axis("parameter")

    def summary(self) -> pd.DataFrame:
        """Estimates, standard errors and 95% intervals. If some rows have none, a column `note` says why."""
        table = self.estimates().to_frame()
        table[UNCERTAINTY] = np.nan if self._uncertainty is None else self._uncertainty
        if (lacking := table["std_error"].isna()).any():
            table["note"] = np.where(lacking, "not fitted here" if self._uncertainty is None else "not identified", "")
        return table

    def log_likelihood(self, data: Data) -> float:
        """The marginal log-likelihood of the values on the model's scale, and of the events."""
        return self._criteria_on(data)["log_likelihood"]

    def aic(self, data: Data) -> float:
        return self._criteria_on(data)["aic"]

    def bic(self, data: Data) -> float:
        """With the number of subjects as the sample size."""
        return self._criteria_on(data)["bic"]

    def __getstate__(self) -> dict[str, Any]:
        """A copy sent to another process carries the results of the fit, and not its cohort."""
        if self._training:
            self._state()
        return {**{name: value for name, value in vars(self).items() if name != "_population"}, "_training": None}

    @cached_property
    def _population(self) -> Population:
        tables = tabled(self.blueprint, self._parameters)
        return self.blueprint.structure.population(tables).map(lambda table: table.to(self.device))

    @cached_property
    def _uncertainty(self) -> np.ndarray | None:
        return self._training.uncertainty() if self._training else None

    def _resolved_settings(self) -> ModelSettings:
        chosen = ModelSettings(**self.settings)
        nb_events = self.default_events if chosen.nb_events is None else chosen.nb_events
        return replace(chosen, nb_events=nb_events, n_clusters=chosen.n_clusters or self.default_clusters)

    def _adopt(self, blueprint: Blueprint, parameters: dict[str, Any], visits: VisitDesign) -> None:
        self._parameters = checked(blueprint, parameters)
        self._blueprint, self.outcomes, self.visit_design = blueprint, blueprint.outcomes, visits
        for cached in ("_population", "_uncertainty", "traces", "fit_metrics"):
            self.__dict__.pop(cached, None)

    def _as_start_for(self, blueprint: Blueprint) -> dict[str, np.ndarray]:
        if list(self.outcomes) != list(blueprint.outcomes):
            raise InputError("The model given as `start` must have the same outcomes, in the same order.")
        return checked(blueprint, self.canonical().parameters)

    def prepared(self, data: Data) -> Data:
        data = super().prepared(data)
        if self.curve.bounded:
            check_scale(data)
        usual, spread = self.visit_design.first_age, max(self.blueprint.time_scale, *self._parameters["tau_std"])
        if usual is not None and np.abs(data.first_times - usual).min() > FARTHEST_ENTRY * spread:
            raise InputError(
                f"Every first visit is far from those that the model knows, which lie around {usual:.4g}. "
                "Give TIME in the same unit and from the same origin: usually the age in years."
            )
        return data

    def _criteria_on(self, data: Data) -> dict[str, float]:
        data = self.prepared(data)
        if self.n_events and data.events is None:
            raise InputError("The likelihood of a joint model needs the columns EVENT_TIME and EVENT_BOOL.")
        likelihood = marginal_likelihood(self._population, self.blueprint.cohort(data), self.device)
        return self._criteria(likelihood, data.n_subjects)

    def _criteria(self, likelihood: Likelihood, n_subjects: int) -> dict[str, float]:
        size, value = self.n_parameters, likelihood.log
        criteria = {"aic": 2 * size - 2 * value, "bic": size * float(np.log(n_subjects)) - 2 * value}
        return {"log_likelihood": value, "log_likelihood_error": likelihood.variance**0.5, **criteria}

    def _state(self) -> dict[str, Any]:
        errors = self._uncertainty
        return {
            "blueprint": self.blueprint.to_json(),
            "parameters": {name: value.tolist() for name, value in self._parameters.items()},
            "visit_design": asdict(self.visit_design),
            "uncertainty": None if errors is None else [None if np.isnan(row[0]) else row.tolist() for row in errors],
            "fit_metrics": self.fit_metrics,
            "traces": self.traces.replace([np.inf, -np.inf], np.nan).dropna().reset_index().to_dict("list"),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        blueprint = Blueprint.from_json(self.curve, self.shared_speed, self.outcomes, state["blueprint"])
        self._adopt(blueprint, state["parameters"], VisitDesign(**state["visit_design"]))
        if state["uncertainty"] is not None:
            rows = [[np.nan] * 3 if row is None else row for row in state["uncertainty"]]
            self._uncertainty = np.array(rows, dtype=float).reshape(len(self.estimates()), 3)
        self.fit_metrics = {str(name): value + 0 for name, value in state["fit_metrics"].items()}
        self.traces = pd.DataFrame(state["traces"], dtype=float).astype({"iteration": int}).set_index("iteration")
