"""What a run leaves behind, gathered from its stages."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from leaspy_lib.data import Data
from leaspy_lib.data.names import matches
from leaspy_lib.evaluation.cautions import cautions
from leaspy_lib.models import AutoModel, Model, ProgressionModel
from leaspy_lib.models.course import Course

from ..config.schema import Config
from .record import FEWEST_IN_CATEGORY, RISK_SCORE, Record, digest
from .stages import Analysis, Report, Tables


@dataclass
class Results:
    record: Record
    model: Model
    aggregates: Tables
    individuals: Tables
    report: Report | None


def gather(analysis: Analysis, data: Data, config: Config, key: str) -> Results:
    model, evaluation = analysis.fit.value, analysis.evaluate.value
    aggregates = {f"evaluation_{name}": each for name, each in evaluation.tables().items()} if evaluation else {}
    if isinstance(model, ProgressionModel):
        aggregates |= {"parameters": model.summary().rename_axis("parameter"), "traces": model.traces}
        aggregates |= _clinical(model.course())
    if isinstance(model, AutoModel):
        aggregates["candidates"] = model.candidates
    individuals = (analysis.personalize.value or {}) | (analysis.simulate.value or {})
    return Results(_record(analysis, data, config, key), model, aggregates, individuals, analysis.report.value)


def _clinical(course: Course) -> Tables:
    return {"course": course.table()} | ({"covariate_effects": course.effects()} if course.contrasts else {})


def _record(analysis: Analysis, data: Data, config: Config, key: str) -> Record:
    model, evaluation, fingerprint = analysis.fit.value, analysis.evaluate.value, data.fingerprint()
    outcomes = {name: outcome.definition for name, outcome in model.outcomes.items()}
    metrics = {"n_subjects": float(data.n_subjects), "n_visits": float(data.n_visits)}
    comparable = {}
    if evaluation:
        metrics |= evaluation.metrics
        folds = config.evaluation.model_dump(include={"folds", "seed", "known_visits"})
        comparable[evaluation.headline] = digest(fingerprint, outcomes, folds | evaluation.basis)
        window = evaluation.landmark, evaluation.horizon, len(evaluation.risks)
        comparable[RISK_SCORE] = digest(fingerprint, folds, window)
    if isinstance(model, ProgressionModel):
        metrics |= {name: value for name, value in model.fit_metrics.items() if math.isfinite(value)}
        comparable["bic"] = digest(fingerprint, outcomes, _likelihood(model))
    notes = [f"Left out, {reason}: {number:,}." for reason, number in data.dropped.items()]
    covariates, used = _covariates(data), [*model.covariate_columns, *model.visit_covariate_columns]
    if unused := [name for name in covariates if not matches(name, used)]:
        notes.append(f"The model does not use {', '.join(unused)}: covariates act once listed in model.covariates.")
    notes += [*model.notes, *(note for stage in analysis for note in stage.notes)]
    return Record(
        config=config,
        key=key,
        fingerprint=fingerprint,
        environment=analysis.fit.environment,
        threads=analysis.fit.threads,
        outcomes=outcomes,
        converged=model.converged,
        verdict=model.verdict,
        cautions=cautions(model, evaluation),
        notes=[*notes, *(evaluation.notes if evaluation else [])],
        metrics=metrics,
        comparable={name: group for name, group in comparable.items() if name in metrics},
        seconds={name: stage.seconds for name, stage in analysis._asdict().items()},
        revealing=[name for name, column in covariates.items() if name not in unused and _has_rare_category(column)],
    )


def _covariates(data: Data) -> dict[str, pd.Series]:
    """Each covariate's values, indexed by their subject."""
    by_visit = None if data.visit_covariates is None else data.visit_covariates.set_axis(data.subject_of_visit)
    return {str(name): frame[name] for frame in (data.covariates, by_visit) if frame is not None for name in frame}


def _has_rare_category(column: pd.Series) -> bool:
    is_category = not pd.api.types.is_numeric_dtype(column) or column.nunique() <= 2
    return is_category and column.index.to_series().groupby(column.to_numpy()).nunique().min() < FEWEST_IN_CATEGORY


def _likelihood(model: ProgressionModel) -> list[Any]:
    """What a likelihood is the probability of. Densities and probabilities cannot be compared."""
    discrete = {name: law in ("bernoulli", "ordinal") for name, law in model.noise_laws.items()}
    return [discrete, model.n_events, model.n_events and model.settings.get("delayed_entry")]
