"""From settings and a cohort to a blueprint, refusing what cannot be fitted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from leaspy_lib.data import Data, Outcome, check_fittable
from leaspy_lib.errors import InputError
from leaspy_lib.models.blueprint import LEVELLED, Blueprint, top_levels
from leaspy_lib.models.covariates import FIRST_AGE, Covariate, targets_by_name
from leaspy_lib.models.settings import ModelSettings, refuse_unknown
from leaspy_lib.parts.blocks import Cohort
from leaspy_lib.parts.geometry import Curve

MOST_DEFAULT_SOURCES, MOST_PARAMETERS = 4, 6000
FEWEST_PER_CLUSTER = 3


def plan(
    settings: ModelSettings, curve: Curve, shared_speed: bool, data: Data, reference: Sequence[Covariate] = ()
) -> tuple[Blueprint, Data]:
    """The blueprint, and the data with exactly its columns. Covariates in `reference` keep its centres and levels."""
    n_events = _count_events(settings.nb_events, data)
    targets = targets_by_name(settings.covariates, n_events > 0)
    columns = [name for name in targets if name != FIRST_AGE]
    laws = laws_by_outcome(settings, [name for name in data.outcomes if name not in columns])
    outcomes = {name: data.outcomes[name] for name in laws}
    if columns:
        data = data.select(outcomes, columns)
    declared = {name: _declared(name, law, data) for name, law in laws.items()}
    data = replace(data, outcomes=declared, covariates=data.covariates if columns else None)
    check_fittable(data, curve.bounded)

    by_subject = {
        FIRST_AGE: pd.Series(data.first_times),
        **({} if data.covariates is None else dict(data.covariates.items())),
    }
    known = {each.name: each for each in reference}
    covariates = [
        replace(known.get(name) or Covariate.describe(name, acts_on, by_subject[name]), targets=acts_on)
        for name, acts_on in targets.items()
    ]
    inside = (data.extremes[0] >= 0) & (data.extremes[1] <= 1) & curve.bounded
    blueprint = Blueprint(
        curve,
        shared_speed,
        declared,
        laws,
        top_levels(laws, declared),
        [name for name, within in zip(declared, inside, strict=True) if within or declared[name].declared],
        covariates,
        _count_sources(settings, len(laws)),
        settings.n_clusters or 1,
        n_events,
        settings.delayed_entry,
        float(data.times.std()),
    )
    _check_parts(blueprint, data.n_subjects)
    return blueprint, data


def laws_by_outcome(settings: ModelSettings, names: list[str]) -> dict[str, str]:
    if not names:
        raise InputError("Every column is a covariate, so there is no outcome to model.")
    if isinstance(settings.obs_models, dict):
        refuse_unknown(settings.obs_models, names, "outcome in obs_models")
        return {name: settings.obs_models.get(name, "gaussian-diagonal") for name in names}
    return dict.fromkeys(names, settings.obs_models or "gaussian-diagonal")


def check_cohort(blueprint: Blueprint, cohort: Cohort) -> None:
    """Refuse causes and covariates that leave nothing to estimate."""
    counts = np.bincount(cohort.cause, minlength=blueprint.n_events + 1)
    if blueprint.n_events and not (cohort.exit > cohort.entry).any():
        raise InputError(
            "No subject is at risk: every EVENT_TIME is at or before the first visit. "
            "Give event times on the same scale as TIME, as ages rather than durations."
        )
    if (counts[1:] == 0).any():
        raise InputError(
            f"No subject has an event of cause {counts[1:].argmin() + 1} while at risk, so it cannot be fitted. "
            "Number the causes in EVENT_BOOL 1, 2, … without gaps, and leave nb_events out."
        )
    for target in ("tau", "xi", "sources", "hazard"):
        columns = cohort.covariates[:, blueprint.acts_on(target)]
        centred = columns - columns.mean(0)
        if (
            centred.size
            and np.linalg.matrix_rank(centred / centred.std(0).clip(min=1e-300), rtol=1e-8) < centred.shape[1]
        ):
            raise InputError(
                f"Among the covariates of {target}, one is constant or is determined by the others, "
                "so their effects cannot be told apart. Leave one out of `covariates`."
            )


def _declared(name: str, law: str, data: Data) -> Outcome:
    """An undeclared outcome with levels runs from its lowest value to its highest."""
    if law not in LEVELLED or data.outcomes[name].declared:
        return data.outcomes[name]
    low, high = (ends[list(data.outcomes).index(name)] for ends in data.extremes)
    return Outcome(low, high) if low < high else Outcome()


def _count_events(wanted: int | None, data: Data) -> int:
    if wanted == 0:
        return 0
    if data.events is None:
        raise InputError(
            "A joint model needs the columns EVENT_TIME and EVENT_BOOL. If yours have other names, give them to the "
            "reader as event_time_column and event_column, with event_labels if the codes are words."
        )
    return wanted or max(int(data.events["EVENT_BOOL"].max()), 1)


def _count_sources(settings: ModelSettings, n_outcomes: int) -> int:
    if settings.dimension not in (None, n_outcomes):
        raise InputError(f"dimension is {settings.dimension}, but the data have {n_outcomes} outcomes. Leave it out.")
    if settings.source_dimension is None:
        return min(int(n_outcomes**0.5), n_outcomes - 1, MOST_DEFAULT_SOURCES)
    if settings.source_dimension >= n_outcomes:
        raise InputError(
            f"source_dimension is {settings.source_dimension}, but {n_outcomes} outcome{'s' * (n_outcomes > 1)} can "
            f"have at most {n_outcomes - 1} sources. Lower source_dimension."
        )
    return settings.source_dimension


def _check_parts(blueprint: Blueprint, n_subjects: int) -> None:
    for target, present, remedy in (
        ("sources", blueprint.n_sources, "source_dimension"),
        ("hazard", blueprint.n_events, "nb_events"),
    ):
        if not present and blueprint.acts_on(target).any():
            raise InputError(f"covariates names the {target}, but the model has none. Remove it, or set {remedy}.")
    if blueprint.n_clusters > 1 and n_subjects < FEWEST_PER_CLUSTER * blueprint.n_clusters:
        raise InputError(f"{n_subjects} subjects are too few for {blueprint.n_clusters} clusters. Lower n_clusters.")
    if (size := blueprint.structure.n_parameters) > MOST_PARAMETERS:
        raise InputError(
            f"The model has {size:,} parameters, and the limit is {MOST_PARAMETERS:,}. Use fewer outcomes or sources."
        )
