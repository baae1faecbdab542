"""The public face of every progression model: what it says about subjects."""

from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models import individuals, leaspy_export, prediction, simulation
from leaspy_lib.models.base import interval_probabilities
from leaspy_lib.models.fitted import FittedModel
from leaspy_lib.models.settings import refuse_unknown, whole_number
from leaspy_lib.models.simulation import Simulation, VisitDesign
from leaspy_lib.models.times import Times, as_table, locate, positions_in
from leaspy_lib.parts.effects import LOG_STD

METHODS = ("scipy_minimize", "mode_posterior", "mean_posterior")


class ProgressionModel(FittedModel):
    """A curve, a noise law for each outcome, a law of the random effects, and optionally events.

    source_dimension: from 0 to K − 1; by default the square root of K, rounded down, and at most 4.
    obs_models: a noise law, or {outcome: law} with gaussian-diagonal for the others.
    covariates: names, which act on onset, speed and hazard; or {"tau" | "xi" | "sources" | "hazard": names}.
    nb_events, delayed_entry: the number of competing events; whether risk is counted from the first visit.
    n_clusters: more than 1 makes a mixture.
    name, dimension: a label; the number of outcomes, which is only checked.
    """

    @torch.inference_mode()
    def personalize(self, data: Data, method: str = "scipy_minimize", **settings: Any) -> pd.DataFrame:
        """Each subject's posterior mode, or mean with `mean_posterior`; and cluster, if the model has several.

        Leaspy's `seed` and `progress_bar` are accepted, and change nothing: the answer is exact and quick.
        """
        refuse_unknown([method], METHODS, "method")
        refuse_unknown(settings, ("seed", "progress_bar"))
        data = self.prepared(data)
        inputs = self._population, self.blueprint.cohort(data), self.device
        if method == "mean_posterior" or self.n_clusters > 1:
            effects, shares = individuals.posterior_means(*inputs)
        if method != "mean_posterior":
            effects = individuals.posterior_modes(*inputs)
        table = individuals.effects_table(data.ids, effects, self._parameters["mixing_matrix"], list(self.outcomes))
        if self.n_clusters > 1:
            table["cluster"] = shares.argmax(1)
            table[[f"prob_cluster_{cluster}" for cluster in range(self.n_clusters)]] = shares
        return table

    @torch.inference_mode()
    def shrinkage(self, data: Data) -> pd.Series:
        """1 − (spread of posterior means) / (spread of the effect): 0 if visits pin it down, 1 if they don't help."""
        cohort, law = self.blueprint.cohort(self.prepared(data)), self._population.effects.pooled
        means, _ = individuals.posterior_means(self._population, cohort, self.device)
        departures = means - law.means(law.table.new_tensor(cohort.covariates.T))[0].T.cpu().numpy()
        ratio = np.sqrt((departures**2).mean(0)) / law.table[0, :, LOG_STD].exp().cpu().numpy()
        return pd.Series(1 - ratio, individuals.effect_names(self.n_sources), name="shrinkage").iloc[
            [1, 0, *range(2, len(ratio))]
        ]

    def estimate(self, times: Times, effects: pd.DataFrame) -> pd.DataFrame:
        """The trajectories for given individual parameters; for an outcome with levels, the expected level."""
        table, values, _ = self._effects_by_row(times, effects)
        links = self._population.links(values, values.new_tensor(table["TIME"].to_numpy()))
        trajectories = self.blueprint.own_units(self._population.trajectories(links)[..., 0].cpu().numpy(), [])
        return pd.DataFrame(trajectories, pd.MultiIndex.from_frame(table), list(self.outcomes))

    def forecast(self, data: Data, times: Times, level: float = 0.95, interval: str = "measurement") -> pd.DataFrame:
        """The posterior median and central interval of a future `measurement`, or of the `trajectory` under it."""
        refuse_unknown([interval], ("measurement", "trajectory"), "interval")
        table = as_table(times)
        return self._forecast_table(
            table, self._quantiles(data, table, interval_probabilities(level), interval == "measurement")
        )

    def forecast_quantiles(self, data: Data, times: Times, probabilities: Sequence[float]) -> np.ndarray:
        return self._quantiles(data, as_table(times), probabilities, noisy=True)

    @torch.inference_mode()
    def age_at(self, data: Data, outcome: str, value: float, level: float = 0.95) -> pd.DataFrame:
        """The age at which each subject's trajectory reaches `value`; for a level, at which it is as likely as not."""
        data, blueprint = self.prepared(data), self.blueprint
        refuse_unknown([outcome], self.outcomes, "outcome")
        if not isinstance(value, Real):
            raise InputError("value must be one number, in the outcome's own units.")
        with np.errstate(all="ignore"):
            scaled = float(self.outcomes[outcome].scale(value))
        row, top = blueprint.engine_names.index(outcome), blueprint.top_levels.get(outcome)
        link = float(self.curve.link(torch.tensor(scaled, dtype=torch.float64)))
        if top:
            delays = self._parameters.get(f"delays[{outcome}]", np.zeros(1))
            link = dict(enumerate(delays * float(self._population.lines[0, row, 0]), 1)).get(
                round(scaled * top, 6), np.nan
            )
        if not np.isfinite(link):
            wanted = "one of its levels other than the best" if top else "strictly between its best and its worst"
            raise InputError(f"The outcome {outcome!r} never crosses {value}. Give a value that is {wanted}.")
        cohort = prediction.as_of_last_visit(blueprint.cohort(data))
        ages = prediction.crossing_ages(self._population, cohort, row, link, interval_probabilities(level))
        return pd.DataFrame(ages, data.ids, ["estimate", "lower", "upper"])

    @torch.inference_mode()
    def cumulative_incidence(self, data: Data, times: Times, level: float | None = None) -> pd.DataFrame:
        """The chance of no event, and of each event, by these ages, given event-free at the last visit.

        Visits from an observed event on are not used, and a subject who has no other visit gets NaN.
        With `level`, each column is followed by the ends of its interval over the subject's posterior.
        """
        data, table, names = self.prepared(data), as_table(times), self._incidence_columns()
        subjects, ends = positions_in(data.ids, table), [] if level is None else interval_probabilities(level)[1:]
        if data.events is not None:
            onset = data.events["EVENT_TIME"].where(data.events["EVENT_BOOL"] > 0, np.inf).to_numpy()
            data = data.keep_visits(data.times < onset[data.subject_of_visit]).without_events()
            subjects = locate(data.ids, table["ID"])
        risks, known = np.full((len(table), len(names), 1 + len(ends)), np.nan), subjects >= 0
        if known.any():
            risks[known] = prediction.risks(
                self._population, self.blueprint.cohort(data), subjects[known], table["TIME"].to_numpy()[known], ends
            )
        columns = [name + suffix for name in names for suffix in ("", "_lower", "_upper")[: 1 + len(ends)]]
        return pd.DataFrame(risks.reshape(len(table), len(columns)), pd.MultiIndex.from_frame(table), columns)

    def estimate_incidence(
        self, times: Times, effects: pd.DataFrame, event_free_at: float | Mapping[Any, float] | pd.Series = -np.inf
    ) -> pd.DataFrame:
        """As `cumulative_incidence`, for given individual parameters and, beside them, covariates of the hazard."""
        names, (table, values, subjects) = self._incidence_columns(), self._effects_by_row(times, effects)
        columns = [np.zeros((len(effects), 0))]
        for each in self.blueprint.covariates:
            if "hazard" in each.targets and each.name not in effects:
                raise InputError(f"The hazard depends on the covariate {each.name!r}: add that column to the effects.")
            columns.append(
                each.encode(effects[each.name])
                if "hazard" in each.targets
                else np.zeros((len(effects), len(each.terms)))
            )
        if isinstance(event_free_at, Mapping | pd.Series):
            ages = pd.Series(event_free_at, dtype=float)
            since = ages.to_numpy()[positions_in(ages.index, table, "event_free_at")]
        else:
            since = np.full(len(table), event_free_at, dtype=float)
        risks = prediction.incidence(
            self._population, values, np.hstack(columns)[subjects], since, table["TIME"].to_numpy()
        )
        return pd.DataFrame(risks[..., 0].cpu().numpy(), pd.MultiIndex.from_frame(table), names)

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
        blueprint, population = self.blueprint, self._population
        random = np.random.default_rng(whole_number("seed", seed, 0, 2**63 - 1))
        if not (0 <= dropout < 1 and 0 <= missing < 1):
            raise InputError("dropout and missing are chances: give numbers from 0 up to, but not including, 1.")
        sizes = [
            len(each)
            for each in (effects, covariates, visits.ids if isinstance(visits, Data) else None)
            if each is not None
        ]
        count = [*sizes, 200][0] if n_subjects is None else n_subjects
        design = visits if isinstance(visits, Data) else (visits or VisitDesign()).filled_from(self.visit_design)
        plan = simulation.schedule(blueprint, design, count, covariates, random)
        drawn, cluster = simulation.draw_effects(
            population, blueprint.design(plan.covariates, plan.first_times), random
        )
        truth = drawn if effects is None else individuals.effects_of(effects, self.n_sources)[1]
        if len(truth) != count or np.size(treatment) not in (1, count) or not (np.asarray(treatment) >= 0).all():
            raise InputError(
                f"effects and treatment need one entry for each of the {count:,} subjects, and no negative speed."
            )
        if not (np.abs(truth[:, 0]) < 100).all():
            raise InputError("Some subjects would have a speed beyond e^±100. Check xi_mean and xi_std.")
        pace, plan = (
            np.broadcast_to(np.asarray(treatment, dtype=float), count),
            simulation.drop_out(plan, dropout, random),
        )
        if self.n_events:
            plan = simulation.add_events(blueprint, population, plan, truth, pace, random)
        data = simulation.add_measurements(blueprint, population, plan, truth, pace, missing, random)
        table = individuals.effects_table(data.ids, truth, self._parameters["mixing_matrix"], list(self.outcomes))
        return Simulation(data, table.assign(cluster=cluster) if self.n_clusters > 1 and effects is None else table)

    def export_leaspy(self, path: str | Path) -> None:
        """Write a file that Leaspy 2.1 loads. Leaspy works on the model's scale, and knows nothing of own units."""
        leaspy_export.write_model(Path(path), self.blueprint, self.parameters)

    def export_individual_parameters(self, effects: pd.DataFrame, path: str | Path) -> None:
        """Write them in Leaspy's CSV layout, to go with the file from `export_leaspy`."""
        leaspy_export.write_individuals(Path(path), self.blueprint, self.parameters, effects)

    @torch.inference_mode()
    def _quantiles(self, data: Data, table: pd.DataFrame, probabilities: Sequence[float], noisy: bool) -> np.ndarray:
        data, blueprint, levels = self.prepared(data), self.blueprint, np.asarray(probabilities, dtype=float)
        cohort, subjects = prediction.as_of_last_visit(blueprint.cohort(data)), positions_in(data.ids, table)
        both = prediction.outcome_quantiles(
            self._population, cohort, subjects, table["TIME"].to_numpy(), [*levels, *(1 - levels)], noisy
        )
        values = blueprint.own_units(both, blueprint.confined)
        falls = np.array([np.diff(outcome.unscale([0, 1]))[0] < 0 for outcome in self.outcomes.values()])
        return np.where(falls[:, None], values[..., len(levels) :], values[..., : len(levels)])

    def _effects_by_row(self, times: Times, effects: pd.DataFrame) -> tuple[pd.DataFrame, torch.Tensor, np.ndarray]:
        """The rows asked for, their effects (V, D, 1), and their positions in `effects`."""
        table, (ids, values) = as_table(times), individuals.effects_of(effects, self.n_sources)
        subjects = positions_in(ids, table, "the individual parameters")
        return table, torch.tensor(values[subjects], device=self.device)[..., None], subjects

    def _incidence_columns(self) -> list[str]:
        if not self.n_events:
            raise InputError("This model has no events. Fit a JointModel to data with EVENT_TIME and EVENT_BOOL.")
        return ["survival", *(f"cif_{cause}" for cause in range(1, self.n_events + 1))]
