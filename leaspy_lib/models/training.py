"""A fit as users see it: its progress, and what can be said of it afterwards."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text
from torch import Tensor

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.estimation.checkpoint import Checkpoint
from leaspy_lib.estimation.inference.information import Information
from leaspy_lib.estimation.inference.likelihood import Likelihood, marginal_likelihood
from leaspy_lib.estimation.saem import Fit, Schedule, maximise
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.step import likelihood_slack
from leaspy_lib.models import summary
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.limits import Limits, crowded
from leaspy_lib.models.parameters import arrays, values_of
from leaspy_lib.models.planning import check_cohort
from leaspy_lib.models.settings import FitSettings
from leaspy_lib.models.uncertainty import DeltaMethod, Uncertainty
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.parameter import Values

ONE_WAY, TRAVEL = 5, 0.03  # in spreads of a row's steps, and as a share of its value
SUNK = 1e4  # a value of g
LOST_BY = 4  # how many times past the limit of a flat course a fit gives up


@dataclass(frozen=True)
class Training:
    """A finished fit with its cohort, from which standard errors and likelihood are worked out on demand."""

    blueprint: Blueprint
    cohort: ScaledCohort
    fit: Fit
    seed: int
    seconds: float

    @property
    def n_subjects(self) -> int:
        return len(self.cohort)

    @cached_property
    def parameters(self) -> dict[str, np.ndarray]:
        return arrays(self.blueprint, summary.reported_at(self.fit.space, self.fit.window.theta))

    @cached_property
    def traces(self) -> pd.DataFrame:
        traces = summary.estimates(self.blueprint, summary.reported_at(self.fit.space, self.fit.trace.theta))
        traces.insert(0, "log_likelihood", self.fit.trace.log_likelihood.cpu().numpy())
        return traces.set_axis(pd.RangeIndex(1, len(traces) + 1, name="iteration"))

    @cached_property
    def reported_theta(self) -> Tensor:
        """θ with sources and clusters as they are reported, so that its likelihood is the saved model's."""
        return self.fit.space.theta(
            self.blueprint.structure.adopt(values_of(self.blueprint, self.parameters)), eased=False
        )

    @cached_property
    def metrics(self) -> dict[str, float]:
        n_subjects, n_clusters = len(self.cohort), self.blueprint.n_clusters
        space = self.fit.space
        likelihood = marginal_likelihood(space.density(self.reported_theta), self.cohort, space.device)
        metrics = criteria(likelihood, self.blueprint.structure.n_parameters, n_subjects)
        metrics |= {"n_iterations": len(self.fit.trace.theta), "seconds": self.seconds}
        if n_clusters > 1:
            metrics["entropy"] = 1 - likelihood.entropy / (n_subjects * float(np.log(n_clusters)))
            metrics["icl"] = metrics["bic"] + 2 * likelihood.entropy
        return metrics

    @cached_property
    def uncertainty(self) -> Uncertainty:
        information = Information(self.fit.space, self.reported_theta, self.cohort, self.seed)
        uncertainty = DeltaMethod(self.blueprint, information).uncertainty()
        if self.drifting:
            uncertainty.table.loc[self.drifting] = np.nan
        for name in self.blueprint.top_levels:
            if 0 in unseen_levels(self.blueprint, self.cohort, name):  # everything is counted from leaving that level
                uncertainty.table.loc[summary.descriptions(self.blueprint)["outcome"] == name] = np.nan
        return uncertainty

    @cached_property
    def limits(self) -> Limits:
        return Limits.of(self.parameters, self.cohort)

    @property
    def lost(self) -> bool:
        return _is_lost(self.blueprint, self.parameters, self.cohort)

    @property
    def has_split_posteriors(self) -> bool:
        """Whether the chains found far more likelihood than lies around the modes, as further parts can make them."""
        structure, (_, window, trace) = self.blueprint.structure, self.fit
        if not (structure.is_rich and structure.n_effects):
            return False
        of_chains = float(trace.log_likelihood[-window.length :].mean())
        return of_chains > self.metrics["log_likelihood"] + likelihood_slack(self.n_subjects)

    @cached_property
    def drifting(self) -> list[str]:
        """The rows that moved far and in one direction to the window's end, if the fit ended on a ridge."""
        if not (self.fit.window.on_ridge or self.limits.void_the_clock):
            return []
        length = self.fit.window.length
        whole, lately = (_travelled(self.traces.iloc[-length // part :, 1:], 1 / part) for part in (1, 2))
        return list(whole.index[whole & (lately | self.limits.void_the_clock)])


def _travelled(traces: pd.DataFrame, share: float) -> pd.Series:
    """Whether each column went this share of the way that marks a ridge, from the earlier rows to the later."""
    early, late = traces.iloc[: len(traces) // 2].mean(), traces.iloc[len(traces) // 2 :].mean()
    travel = (late - early).abs() / share
    return (travel > ONE_WAY * traces.diff().std()) & (travel > TRAVEL * early.abs())


def criteria(likelihood: Likelihood, n_parameters: int, n_subjects: int) -> dict[str, float]:
    penalties = {"aic": 2.0, "bic": float(np.log(n_subjects))}
    scores = {name: penalty * n_parameters - 2 * likelihood.log for name, penalty in penalties.items()}
    return {"log_likelihood": likelihood.log, "log_likelihood_error": likelihood.variance**0.5, **scores}


def train(
    blueprint: Blueprint,
    data: Data,
    cohort: ScaledCohort,
    settings: FitSettings,
    device: torch.device,
    start: Values | None,
    rough: bool = False,
) -> Training:
    began, seed = perf_counter(), settings.seed or 0
    check_cohort(blueprint, cohort)
    checkpoint = None
    if settings.checkpoint is not None:
        recipe = [
            type(blueprint.curve).__name__,
            blueprint.shared_speed,
            blueprint.to_json(),
            data.fingerprint(),
            str(data.outcomes),
        ]
        recipe += [seed, settings.n_iter, settings.n_burn_in_iter, start and [each.tolist() for each in start.values()]]
        recipe += [device.type, torch.get_num_threads(), _version()]
        checkpoint = Checkpoint(Path(settings.checkpoint), json.dumps(recipe, sort_keys=True))

    def is_lost(space: Space, theta: Tensor) -> bool:
        return _is_lost(blueprint, arrays(blueprint, summary.reported_at(space, theta)), cohort)

    with _progress(settings) as report:
        schedule = Schedule(seed, device, settings.n_iter, settings.n_burn_in_iter, report, checkpoint, is_lost, rough)
        fit = maximise(blueprint.structure, cohort, schedule, start)
    if not fit.trace.log_likelihood[-1].isfinite():
        raise InputError(
            "The likelihood is not finite for these data. Look for extreme values among outcomes, ages and covariates."
        )
    if checkpoint:
        checkpoint.path.unlink(missing_ok=True)
    return Training(blueprint, cohort, fit, seed, perf_counter() - began)


def _is_lost(blueprint: Blueprint, parameters: dict[str, np.ndarray], cohort: ScaledCohort) -> bool:
    """Whether the course has gone flat, or a curve has sunk onto the end at which most of its values lie."""
    sunk = (
        not 1 / SUNK < parameters["g"][list(blueprint.outcomes).index(name)] < SUNK
        for name in crowded(blueprint, cohort)
    )
    return bool(Limits.of(parameters, cohort, LOST_BY).flat.any()) or any(sunk)


def unseen_levels(blueprint: Blueprint, cohort: ScaledCohort, name: str) -> np.ndarray:
    top = blueprint.top_levels[name]
    return np.setdiff1d(np.arange(top + 1), np.rint(cohort.values[:, blueprint.engine_names.index(name)] * top))


@contextmanager
def _progress(settings: FitSettings) -> Iterator[Callable[[int, float], None]]:
    """A bar on standard error, if that is a terminal or a notebook."""
    if not (console := _console(settings)):
        yield lambda iteration, log_likelihood: None
        return
    columns = SpinnerColumn(), BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task("starting", total=settings.n_iter)
        yield lambda iteration, log_likelihood: progress.update(
            task, completed=iteration, description=f"iteration {iteration}, log-likelihood {log_likelihood:,.0f}"
        )


@contextmanager
def status(settings: FitSettings) -> Iterator[Callable[[str], None]]:
    """A line on standard error that says what is going on, if that is a terminal or a notebook."""
    if not (console := _console(settings)):
        yield lambda words: None
        return
    with console.status("starting") as line:
        yield lambda words: line.update(Text(words, no_wrap=True, overflow="ellipsis"))


def _console(settings: FitSettings) -> Console | None:
    console = Console(stderr=True) if settings.progress_bar else None
    return console if console and (console.is_terminal or console.is_jupyter) else None


def _version() -> str:
    try:
        return version("leaspy-flow")
    except PackageNotFoundError:
        return "source"
