"""From settings and a cohort to a blueprint, refusing what cannot be fitted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data import Data, Outcome, check_fittable
from leaspy_lib.data.checks import SAMPLED_SUBJECTS, trend
from leaspy_lib.errors import InputError
from leaspy_lib.models.arms import like_an_arm
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.covariates import DERIVED, EVERYONE, FIRST_AGE, Covariate, targets_by_name
from leaspy_lib.models.scales import Scales
from leaspy_lib.models.settings import COVARIATE_TARGETS, LATENT, ModelSettings, refuse_unknown
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.geometry import Curve
from leaspy_lib.parts.noise import LAWS, Additive

MOST_DEFAULT_SOURCES, MOST_PARAMETERS, MOST_EFFECTS = 4, 6000, 60
FEWEST_PER_CLUSTER, FEWEST_TO_CALL_FLAT, HINT_OF_PROGRESSION = 3, 50, 0.05
DEFAULT_LAW = "gaussian-diagonal"


def plan(
    settings: ModelSettings, curve: Curve | None, shared_speed: bool, data: Data, reference: Blueprint | None = None
) -> tuple[Blueprint, Data, ScaledCohort]:
    """The blueprint, and the data with exactly its columns. It keeps a `reference`'s covariate levels and knots."""
    n_events = _count_events(settings.nb_events, data)
    changing = [] if data.visit_covariates is None else list(data.visit_covariates.columns)
    targets = targets_by_name(settings, curve is not None, n_events > 0, changing)
    for name, acts_on in targets.items():
        if "xi" in acts_on and not {"tau", "level"} & {*acts_on}:  # or a difference in level would pass for speed
            targets[name] = sorted([*acts_on, "tau"])
    if EVERYONE in targets and data.treatment_starts is None:
        raise InputError("A treatment for everyone needs its start: give the reader `treatment_start`.")
    by_visit = [name for name, acts_on in targets.items() if "visit" in acts_on]
    by_subject = [name for name in targets if name not in (*DERIVED, *by_visit)]
    laws = laws_by_outcome(settings, [name for name in data.outcomes if name not in targets])
    data = data.select({name: data.outcomes[name] for name in laws}, by_subject, by_visit)
    ranges = zip(data.outcomes.items(), *data.extremes, strict=True)
    data = replace(
        data, outcomes={name: LAWS[laws[name]].declared(outcome, *ends) for (name, outcome), *ends in ranges}
    )
    data, free_ends = data if n_events else data.without_events(), curve is None or settings.ends == "learned"
    check_fittable(data, bounded=not free_ends and curve is not None and curve.bounded, worsening=not free_ends)
    if not free_ends:
        _require_progression(data)

    described = _describe(targets, data, settings, reference)
    covariates = [replace(each, like_an_arm=like_an_arm(each, data)) for each in described]
    inside = (data.extremes[0] >= 0) & (data.extremes[1] <= 1) & (curve is None or curve.bounded)
    blueprint = Blueprint(
        curve,
        shared_speed,
        data.outcomes,
        laws,
        [name for name, within in zip(laws, inside, strict=True) if within or data.outcomes[name].declared],
        [each for each in covariates if each.name not in by_visit],
        _count_sources(settings, len(laws), curve),
        settings.n_clusters or 1,
        n_events,
        settings.delayed_entry,
        float(data.times.std()),
        visit_covariates=[each for each in covariates if each.name in by_visit],
        **_parts(settings, curve, n_events, list(laws)),
    )
    cohort = blueprint.cohort(data)
    on_age = blueprint.hazard_time == "age" if blueprint.association else None
    scales = Scales.of(cohort, blueprint.engine_names, blueprint.transform == "learned", on_age)
    if reference is not None:
        kept = {
            name: value
            for name, value in vars(reference.scales).items()
            if value or name in ("origin", "entries_differ")
        }
        scales = replace(scales, **kept) if reference.scales.entry_knots else scales
    after_events = (cohort.last_times > cohort.exit) & (cohort.cause > 0)
    terminal = sorted({*range(1, n_events + 1)} - {*cohort.cause[after_events].tolist()})
    blueprint = replace(
        blueprint, scales=scales, in_intervals=bool((cohort.free_until < cohort.exit).any()), terminal=terminal
    )
    check_parts(blueprint)
    if blueprint.n_clusters > 1 and data.n_subjects < FEWEST_PER_CLUSTER * blueprint.n_clusters:
        raise InputError(
            f"{data.n_subjects} subjects are too few for {blueprint.n_clusters} clusters. Lower n_clusters."
        )
    return blueprint, data, cohort


def plan_given(
    settings: ModelSettings,
    curve: Curve | None,
    shared_speed: bool,
    parameters: Mapping[str, Any],
    outcomes: dict[str, Outcome],
    scales: Mapping[str, Any],
) -> Blueprint:
    """The blueprint that these parameters belong to. Its covariates are 0/1 flags."""
    n_events = np.size(parameters.get("nu", parameters.get("baseline_hazard", [])))
    targets = targets_by_name(settings, curve is not None, n_events > 0)
    flags = [Covariate(name, acts_on, [], [0.5, 0.5]) for name, acts_on in targets.items()]
    spread = float(np.mean(parameters.get("tau_std", 6)))
    blueprint = Blueprint(
        curve,
        shared_speed,
        outcomes,
        laws_by_outcome(settings, list(outcomes)),
        [name for name, outcome in outcomes.items() if outcome.declared],
        [each for each in flags if "visit" not in each.targets],
        np.size(parameters.get("mixing_matrix", [])) // len(outcomes),
        np.size(parameters.get("probs", 1)),
        n_events,
        settings.delayed_entry,
        spread,
        replace(
            Scales.nominal(spread / 2, list(outcomes)), **{"entries_differ": "entry_slope" in parameters, **scales}
        ),
        [each for each in flags if "visit" in each.targets],
        terminal=list(range(1, n_events + 1)),
        **_parts(settings, curve, n_events, list(outcomes)),
    )
    check_parts(blueprint)
    return blueprint


def laws_by_outcome(settings: ModelSettings, names: list[str]) -> dict[str, str]:
    if not names:
        raise InputError("Every column is a covariate, so there is no outcome to model.")
    if isinstance(settings.obs_models, dict):
        refuse_unknown(settings.obs_models, names, "outcome in obs_models")
        return {name: settings.obs_models.get(name, DEFAULT_LAW) for name in names}
    return dict.fromkeys(names, settings.obs_models or DEFAULT_LAW)


def check_parts(blueprint: Blueprint) -> None:
    """Refuse settings that contradict one another."""
    curve, continuous = blueprint.curve, [law for law in blueprint.noise.values() if isinstance(law, Additive)]
    for target, present, remedy in (
        ("sources", blueprint.n_sources, "set source_dimension"),
        ("hazard", blueprint.n_events, "set nb_events"),
        ("cluster", blueprint.n_clusters > 1, "set n_clusters"),
        *((target, curve, "name level or slope instead") for target in ("tau", "xi")),
    ):
        if not present and blueprint.acts_on(target).any():
            raise InputError(f"covariates names the {target}, but the model has none. Remove it, or {remedy}.")
    integrable = [law for law in continuous if law.normal_mixture]
    for wanted, possible, reason in (
        (
            blueprint.ends == "learned",
            curve and curve.bounded and continuous,
            'ends="learned" needs a bounded curve and a continuous outcome',
        ),
        (blueprint.transform == "learned", continuous, 'transform="learned" needs a continuous outcome'),
        (blueprint.correlated, curve, "correlated=True needs a curve"),
        (blueprint.deviations, continuous or not curve, "Deviations from a curve need a continuous outcome"),
        (
            "serial" in blueprint.deviations,
            integrable and integrable == continuous,
            "Serial deviations need Gaussian or Student noise",
        ),
        (
            not curve and blueprint.n_clusters > 1,
            {"level", "slope"} & {*blueprint.deviations},
            "Clusters without a curve need personal levels or slopes",
        ),
        (
            blueprint.symptomatic or not blueprint.pooled,
            blueprint.acts_on("treatment").any(),
            "symptomatic and pooled need a `treatment`",
        ),
        (
            any(len(each.targets) > 1 for each in blueprint.visit_covariates),
            False,
            "A covariate of the visit can have no other target",
        ),
    ):
        if wanted and not possible:
            raise InputError(f"{reason}. Leave that setting out.")
    structure = blueprint.structure
    for size, limit, what in (
        (structure.n_effects, MOST_EFFECTS, "effects to sample"),
        (structure.n_parameters, MOST_PARAMETERS, "parameters"),
    ):
        if size > limit:
            raise InputError(
                f"The model has {size:,} {what}, and the limit is {limit:,}. Use fewer outcomes or sources."
            )


def check_cohort(blueprint: Blueprint, cohort: ScaledCohort) -> None:
    """Refuse causes and covariates that leave nothing to estimate."""
    counts = np.bincount(cohort.cause, minlength=blueprint.n_events + 1)
    if blueprint.n_events and not (cohort.exit > cohort.at_risk_from).any():
        raise InputError(
            "No subject is at risk: every EVENT_TIME is at or before the first visit. "
            "Give event times on the same scale as TIME, as ages rather than durations."
        )
    if (counts[1:] == 0).any():
        raise InputError(
            f"No subject has an event of cause {counts[1:].argmin() + 1} while at risk, so it cannot be fitted. "
            "Number the causes in EVENT_BOOL 1, 2, … without gaps, and leave nb_events out."
        )
    if blueprint.association and blueprint.hazard_time == "age" and cohort.first_times.min() < 0:
        raise InputError('A hazard on age needs times from 0 on. Set hazard_time="entry".')
    for target in COVARIATE_TARGETS:
        columns = cohort.visit_covariates if target == "visit" else cohort.covariates[:, blueprint.acts_on(target)]
        if not columns.size:
            continue
        centred = columns - columns.mean(0)
        if np.linalg.matrix_rank(centred / centred.std(0).clip(min=1e-300), rtol=1e-8) < centred.shape[1]:
            raise InputError(
                f"Among the covariates of {target}, one is constant or is determined by the others, "
                "so their effects cannot be told apart. Leave one out of `covariates`."
            )


def _parts(settings: ModelSettings, curve: Curve | None, n_events: int, names: list[str]) -> dict[str, Any]:
    """The blueprint's fields for the parts beyond Leaspy's."""
    same_name = (
        "deviations",
        "trend",
        "ends",
        "transform",
        "correlated",
        "symptomatic",
        "pooled",
        "baseline_hazard",
        "hazard_time",
    )
    parts = {name: getattr(settings, name) for name in same_name if getattr(settings, name) is not None}
    on_outcomes = curve is None or settings.baseline_hazard == "spline" or settings.hazard_time is not None
    association = settings.association or ("value" if on_outcomes else LATENT)
    if not n_events:
        if settings.association or parts.keys() & {"baseline_hazard", "hazard_time"}:
            raise InputError("association and the baseline hazard describe events. Set nb_events.")
    elif association == LATENT:
        if on_outcomes:
            raise InputError(
                "A hazard on the latent age needs a curve, and its own baseline. Choose another association."
            )
    else:
        chosen = {association: None} if isinstance(association, str) else association
        parts["association"] = {kind: names if listed is None else listed for kind, listed in chosen.items()}
        refuse_unknown(
            (name for listed in parts["association"].values() for name in listed), names, "outcome in association"
        )
    return parts


def _describe(
    targets: dict[str, list[str]], data: Data, settings: ModelSettings, reference: Blueprint | None
) -> list[Covariate]:
    frames = (frame for frame in (data.covariates, data.visit_covariates) if frame is not None)
    columns = {FIRST_AGE: pd.Series(data.first_times), EVERYONE: pd.Series([1.0])} | {
        name: column for frame in frames for name, column in frame.items()
    }
    known = {each.name: each for each in (reference.covariates + reference.visit_covariates if reference else ())}
    levels = data.references | (
        {settings.treatment: settings.control} if settings.treatment and settings.control else {}
    )
    return [
        replace(known.get(name) or Covariate.describe(name, acts_on, columns[name], levels.get(name)), targets=acts_on)
        for name, acts_on in targets.items()
    ]


def _require_progression(data: Data) -> None:
    """A curve cannot be placed if nothing worsens, within subjects or between them. A small cohort gets its chance."""
    some = data.take(np.arange(0, data.n_subjects, -(-data.n_subjects // SAMPLED_SUBJECTS)))
    if (some.visit_counts > 1).sum() < FEWEST_TO_CALL_FLAT:
        return
    subject, ages = some.subject_of_visit, some.first_times - some.first_times.mean()
    for outcome, column in zip(some.outcomes.values(), some.values.T, strict=True):
        within = trend(subject, some.times, outcome.scale(column))
        if within.slope > 0 and within.chance < HINT_OF_PROGRESSION:
            return
        first = outcome.scale(column[some.starts[:-1]])
        products = np.nan_to_num(ages * (first - np.nansum(first) / max(np.isfinite(first).sum(), 1)))
        if products.sum() > 3 * np.linalg.norm(products):
            return
    raise InputError(
        "No outcome worsens with time in this cohort, so there is no course for a curve to follow. "
        "Use AutoModel, which is model=auto, or TrendModel."
    )


def _count_events(wanted: int | None, data: Data) -> int:
    if wanted == 0:
        return 0
    if data.events is None:
        raise InputError(
            "A joint model needs the columns EVENT_TIME and EVENT_BOOL. If yours have other names, give them to the "
            "reader as event_time_column and event_column, with event_labels if the codes are words."
        )
    return wanted or max(int(data.events["EVENT_BOOL"].max()), 1)


def _count_sources(settings: ModelSettings, n_outcomes: int, curve: Curve | None) -> int:
    if settings.dimension not in (None, n_outcomes):
        raise InputError(f"dimension is {settings.dimension}, but the data have {n_outcomes} outcomes. Leave it out.")
    if curve is None and settings.source_dimension:
        raise InputError("Sources shift a curve, and this model has none. Leave source_dimension out.")
    if settings.source_dimension is None:
        return min(int(n_outcomes**0.5), n_outcomes - 1, MOST_DEFAULT_SOURCES) if curve else 0
    if settings.source_dimension >= n_outcomes:
        raise InputError(
            f"source_dimension is {settings.source_dimension}, but {n_outcomes} outcome{'s' * (n_outcomes > 1)} can "
            f"have at most {n_outcomes - 1} sources. Lower source_dimension."
        )
    return settings.source_dimension
