"""The public face of every progression model."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from leaspy_lib.data import Data, Outcome, check_scale
from leaspy_lib.errors import InputError
from leaspy_lib.estimation.inference.likelihood import marginal_likelihood
from leaspy_lib.models import individuals
from leaspy_lib.models.base import Model, interval_probabilities
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.course import Course
from leaspy_lib.models.design import VisitDesign, schedule
from leaspy_lib.models.io import leaspy_export
from leaspy_lib.models.parameters import checked
from leaspy_lib.models.planning import plan, plan_given
from leaspy_lib.models.prediction import tables
from leaspy_lib.models.prediction.given import Given
from leaspy_lib.models.result import Result
from leaspy_lib.models.settings import FitSettings, ModelSettings, choose_device, refuse_unknown, whole_number
from leaspy_lib.models.simulation import Simulation, simulate
from leaspy_lib.models.summary import descriptions
from leaspy_lib.models.times import Times, as_table
from leaspy_lib.models.training import Training, criteria, train
from leaspy_lib.models.verdict import notes_on, verdict_on
from leaspy_lib.parts.geometry import Curve

METHODS = ("scipy_minimize", "mode_posterior", "mean_posterior")
FARTHEST_ENTRY = 8  # spreads of age, beyond which new data must be on another time scale


class ProgressionModel(Model):
    """A curve or a trend, a noise law for each outcome, a law of the random effects, and optionally events.

    docs/models.md describes each setting. Its state is its settings and a `Result`.
    """

    curve: Curve | None
    shared_speed = False
    defaults: ClassVar[dict[str, Any]] = {}  # of the settings; `nb_events: None` takes as many as the data have

    def __init__(self, name: str | None = None, **settings: Any) -> None:
        super().__init__(**asdict(ModelSettings.of({"name": name, **settings})))
        self.device = torch.device("cpu")
        self._reference: Blueprint | None = None

    def clone(self, keep_reference: bool = False) -> Self:
        """With `keep_reference`, its parameters will describe the same reference subject, at the same knots."""
        clone = super().clone()
        clone._reference = self.blueprint if keep_reference else None
        return clone

    @property
    def resolved_settings(self) -> ModelSettings:
        """With the class's defaults."""
        given = {name: value for name, value in self.settings.items() if value is not None}
        about_events = given.keys() & {"association", "baseline_hazard", "hazard_time"}
        return ModelSettings(**{"nb_events": None if about_events else 0, **self.defaults, **given})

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
        if not isinstance(start := options.start, ProgressionModel | None):
            raise InputError("start must be a fitted progression model. Open a file with load().")
        self._fit(data, options, start)
        return self

    def training_data(self, data: Data) -> Data:
        """What a fit would use of `data`. Settings that do not suit it are refused."""
        return plan(self.resolved_settings, self.curve, self.shared_speed, data)[1]

    @classmethod
    def from_parameters(
        cls,
        parameters: Mapping[str, Any],
        outcomes: Mapping[str, Outcome] | Sequence[str],
        scales: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Self:
        """A model with known parameters, named as in `parameters`. Means and effects that are left out are 0.

        Its covariates are numbers counted from 0, and are simulated as 0/1 flags unless their values are given.
        `scales` sets knots and the like, as in `blueprint.scales`.
        """
        model = cls(**settings)
        declared = dict(outcomes) if isinstance(outcomes, Mapping) else dict.fromkeys(outcomes, Outcome())
        blueprint = plan_given(model.resolved_settings, cls.curve, cls.shared_speed, parameters, declared, scales or {})
        values, spread = checked(blueprint, parameters), blueprint.time_scale
        entry = (float(values["tau_mean"].mean()) - spread / 2, spread) if cls.curve else (blueprint.scales.origin, 0.0)
        model.hold(Result(blueprint, values), VisitDesign(6, spread / 6, 0.1, *entry))
        sizes = {
            "source_dimension": blueprint.n_sources,
            "n_clusters": blueprint.n_clusters,
            "nb_events": blueprint.n_events,
        }
        model.settings |= sizes
        model.verdict = "Not fitted here: its parameters were given."
        return model

    def hold(self, result: Result, visits: VisitDesign) -> None:
        """Answer from this result from now on."""
        self._result, self.outcomes, self.visit_design = result, result.blueprint.outcomes, visits

    def canonical(self) -> Self:
        """The same law of the data, with effects centred and sources rotated as a fit reports them.

        Compare refits with this when a model was given or imported. Its individual parameters are not the original's.
        A fit is in that form already, and stays as it is.
        """
        model = copy(self)
        if self.traces.empty:
            model.hold(self.result.canonical(), self.visit_design)
        return model

    def to(self, device: str | torch.device) -> Self:
        """Predict and simulate on this device from now on."""
        self.device = choose_device(device)
        return self

    # The population

    @property
    def result(self) -> Result:
        self._require_fitted()
        return self._result

    @property
    def blueprint(self) -> Blueprint:
        return self.result.blueprint

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """On the model's scale, with outcomes in the order of `outcomes`."""
        return {name: value.copy() for name, value in self.result.parameters.items()}

    @property
    def covariate_columns(self) -> list[str]:
        return self.blueprint.covariate_columns

    @property
    def visit_covariate_columns(self) -> list[str]:
        return [each.name for each in self.blueprint.visit_covariates]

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

    @property
    def traces(self) -> pd.DataFrame:
        """By iteration: a rough log-likelihood, and every row of the summary."""
        return self.result.record.traces

    @property
    def fit_metrics(self) -> dict[str, float]:
        """On the cohort that the model was fitted on; empty if it was not fitted here."""
        return self.result.record.metrics

    def estimates(self) -> pd.Series:
        """The first column of `summary`, without the work of the others."""
        return self.result.estimates()

    def summary(self) -> pd.DataFrame:
        """Estimates, standard errors and 95% intervals. If some rows have none, a column `note` says why."""
        return self.result.summary()

    def meanings(self) -> pd.Series:
        return descriptions(self.blueprint)["meaning"]

    def course(
        self, covariates: Mapping[str, Any] | None = None, first_visit: float | None = None, cluster: int | None = None
    ) -> Course:
        """The typical subject's course, whose `table` and `effects` give the fit in clinical terms."""
        return Course(self, covariates or {}, first_visit, cluster)

    def log_likelihood(self, data: Data) -> float:
        """The marginal log-likelihood of the values on the model's scale, and of the events."""
        return self._criteria(data)["log_likelihood"]

    def aic(self, data: Data) -> float:
        return self._criteria(data)["aic"]

    def bic(self, data: Data) -> float:
        """With the number of subjects as the sample size."""
        return self._criteria(data)["bic"]

    # Subjects

    def prepared(self, data: Data) -> Data:
        data, blueprint = super().prepared(data), self.blueprint
        if blueprint.curve and blueprint.curve.bounded and blueprint.ends == "fixed":
            check_scale(data)
        usual, spread = (
            self.visit_design.first_age,
            max([blueprint.time_scale, *self.result.parameters.get("tau_std", ())]),
        )
        if not self.scope and usual is not None and np.abs(data.first_times - usual).min() > FARTHEST_ENTRY * spread:
            raise InputError(
                f"Every first visit is far from those that the model knows, which lie around {usual:.4g}. "
                "Give TIME in the same unit and from the same origin: usually the age in years."
            )
        return data

    @torch.inference_mode()
    def personalize(self, data: Data, method: str = "scipy_minimize", **settings: Any) -> pd.DataFrame:
        """Each subject's posterior mode, or mean with `mean_posterior`; and cluster, if the model has several.

        Leaspy's `seed` and `progress_bar` are accepted, and change nothing: the answer is exact and quick.
        """
        refuse_unknown([method], METHODS, "method")
        refuse_unknown(settings, ("seed", "progress_bar"))
        return individuals.personalized(self.result, self.prepared(data), self.device, method == "mean_posterior")

    @torch.inference_mode()
    def shrinkage(self, data: Data) -> pd.Series:
        """1 − (spread of posterior means) / (spread of the effect): 0 if visits pin it down, 1 if they don't help."""
        return individuals.shrinkage(self.result, self.prepared(data), self.device)

    def estimate(self, times: Times, effects: pd.DataFrame) -> pd.DataFrame:
        """The trajectories for given individual parameters; for an outcome with levels, the expected level."""
        given = Given(self.blueprint, self.result.density(self.device), as_table(times), effects)
        return pd.DataFrame(given.trajectories(), pd.MultiIndex.from_frame(given.table), list(self.outcomes))

    def estimate_incidence(
        self, times: Times, effects: pd.DataFrame, event_free_at: float | Mapping[Any, float] | pd.Series = -np.inf
    ) -> pd.DataFrame:
        """As `cumulative_incidence`, for given individual parameters and, beside them, covariates of the hazard."""
        names = tables.incidence_columns(self.blueprint)
        given = Given(self.blueprint, self.result.density(self.device), as_table(times), effects)
        return pd.DataFrame(given.incidence(event_free_at), pd.MultiIndex.from_frame(given.table), names)

    def forecast(
        self,
        data: Data,
        times: Times,
        level: float = 0.95,
        interval: str = "measurement",
        treatment: str | bool | None = None,
    ) -> pd.DataFrame:
        """The posterior median and central interval of a future `measurement`, or of the `trajectory` under it.

        Under a terminal event they are given that it has not happened by then, which has the chance `event_free`.
        `treatment` supposes that everyone is in that arm, or is treated (True) or not (False).
        """
        refuse_unknown([interval], ("measurement", "trajectory"), "interval")
        table = as_table(times)
        quantiles, chance = replace(self._predictor(data), treatment=treatment).quantiles(
            table, interval_probabilities(level), interval == "measurement"
        )
        forecast = self._forecast_table(self.marked(data, table), quantiles)
        return forecast.assign(event_free=chance.repeat(len(self.outcomes))) if self.blueprint.terminal else forecast

    def forecast_quantiles(self, data: Data, times: Times, probabilities: Sequence[float]) -> np.ndarray:
        return self._predictor(data).quantiles(as_table(times), probabilities, noisy=True)[0]

    def age_at(self, data: Data, outcome: str, value: float, level: float = 0.95) -> pd.DataFrame:
        """The age at which each subject's trajectory reaches `value`; for a level, at which it is as likely as not."""
        return self._predictor(data).ages_at(outcome, value, level)

    def stage(self, data: Data, level: float = 0.95) -> pd.DataFrame:
        """Each subject's disease age at the last visit: the age at which the average subject is as far along."""
        return self._predictor(data).disease_ages(level)

    def cumulative_incidence(self, data: Data, times: Times, level: float | None = None) -> pd.DataFrame:
        """The chance of no event, and of each event, by these ages, given event-free for as long as is known.

        That is the last visit, or a later time of censoring. Visits from an observed event on are not used, and a
        subject who has no other visit gets NaN. With `level`, each column is followed by the ends of its posterior
        interval.
        """
        return self._predictor(data).incidences(as_table(times), level)

    def simulate(
        self,
        n_subjects: int | None = None,
        seed: int = 0,
        visits: VisitDesign | Data | None = None,
        dropout: float = 0.0,
        missing: float = 0.0,
        covariates: pd.DataFrame | None = None,
        effects: pd.DataFrame | None = None,
        treatment: float | Sequence[float] | np.ndarray = 1.0,
    ) -> Simulation:
        """A synthetic cohort, and the true effects of its subjects.

        n_subjects: by default as many as `effects`, `covariates` or `visits` have, or else 200.
        visits: a design, or a cohort whose visit ages and covariates are reused.
        dropout, missing: the chance of leaving before each visit, and of losing each value.
        covariates, effects: one row for each subject, in order, instead of drawing them.
        treatment: a factor on the speed of progression from the first visit on, for all or for each subject.
        """
        result, random = self.result, np.random.default_rng(whole_number("seed", seed, 0, 2**63 - 1))
        if not (0 <= dropout < 1 and 0 <= missing < 1):
            raise InputError("dropout and missing are chances: give numbers from 0 up to, but not including, 1.")
        sized = (effects, covariates, visits.ids if isinstance(visits, Data) else None)
        count = next((len(each) for each in sized if each is not None), 200) if n_subjects is None else n_subjects
        design = visits if isinstance(visits, Data) else (visits or VisitDesign()).filled_from(self.visit_design)
        planned = schedule(result.blueprint, design, count, covariates, random)
        if (
            (effects is not None and len(effects) != count)
            or np.size(treatment) not in (1, count)
            or not (np.asarray(treatment) >= 0).all()
        ):
            raise InputError(
                f"effects and treatment need one entry for each of the {count:,} subjects, and no negative speed."
            )
        pace = np.broadcast_to(np.asarray(treatment, dtype=float), count)
        planned = replace(planned, timeline=self.timeline, event_names=self.event_names)
        return simulate(result, self.device, planned, random, effects, pace, dropout, missing)

    # Files

    def export_leaspy(self, path: str | Path) -> None:
        """Write a file that Leaspy 2.1 loads. Leaspy works on the model's scale, and knows nothing of own units."""
        leaspy_export.write_model(Path(path), self.blueprint, self.parameters)

    def export_individual_parameters(self, effects: pd.DataFrame, path: str | Path) -> None:
        """Write them in Leaspy's CSV layout, to go with the file from `export_leaspy`."""
        leaspy_export.write_individuals(Path(path), self.blueprint, self.parameters, effects)

    def _fit(self, data: Data, options: FitSettings, start: "ProgressionModel | None") -> None:
        reference = start.blueprint if start else self._reference
        blueprint, data, cohort = plan(self.resolved_settings, self.curve, self.shared_speed, data, reference)
        if start and list(start.outcomes) != list(blueprint.outcomes):
            raise InputError("The model given as `start` must have the same outcomes, in the same order.")
        first = Result(blueprint, checked(blueprint, start.result.canonical().parameters)).values if start else None
        device = choose_device(options.device, data.values.size)
        self._conclude(train(blueprint, data, cohort, options, device, first), data)

    def _conclude(self, training: Training, data: Data) -> None:
        blueprint = training.blueprint
        self.hold(Result(blueprint, checked(blueprint, training.parameters), training), VisitDesign.of(data))
        self.device, self.notes = training.fit.space.device, notes_on(training, data)
        self.converged, self.verdict = verdict_on(training)
        self._remember(data)

    def _state(self) -> dict[str, Any]:
        return self.result.to_json() | {"visit_design": asdict(self.visit_design)}

    def _restore(self, state: dict[str, Any]) -> None:
        blueprint = Blueprint.from_json(self.curve, self.shared_speed, self.outcomes, state["blueprint"])
        self.hold(Result.from_json(blueprint, state), VisitDesign(**state["visit_design"]))

    def _predictor(self, data: Data) -> tables.Predictor:
        return tables.Predictor(self.result, self.prepared(data), self.device)

    def _criteria(self, data: Data) -> dict[str, float]:
        data = self.prepared(data)
        if self.n_events and data.events is None:
            raise InputError("The likelihood of a joint model needs the columns EVENT_TIME and EVENT_BOOL.")
        likelihood = marginal_likelihood(self.result.density(self.device), self.blueprint.cohort(data), self.device)
        return criteria(likelihood, self.n_parameters, data.n_subjects)
