"""From a blueprint to its parts. This is the one place that chooses among them."""

from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from leaspy_lib.models.covariates import Covariate
from leaspy_lib.parts.chain import Chain
from leaspy_lib.parts.curves.ends import Ends
from leaspy_lib.parts.curves.line import Line
from leaspy_lib.parts.curves.shifts import Shifts
from leaspy_lib.parts.curves.treatment import Treatment
from leaspy_lib.parts.curves.trend import Intercept, Trend
from leaspy_lib.parts.effects.law import EffectsLaw
from leaspy_lib.parts.hazards.association import Association
from leaspy_lib.parts.hazards.baselines import SplineBaseline, WeibullBaseline
from leaspy_lib.parts.hazards.hazard import Hazard
from leaspy_lib.parts.hazards.latent import LatentWeibull
from leaspy_lib.parts.noise import Additive
from leaspy_lib.parts.noise.deviations import SERIAL, Deviations, PersonalLine
from leaspy_lib.parts.noise.transform import Transform
from leaspy_lib.parts.parameter import OUTCOME, SOURCE, Axis, Design
from leaspy_lib.parts.part import Stage
from leaspy_lib.parts.structure import Structure

if TYPE_CHECKING:
    from leaspy_lib.models.blueprint import Blueprint

LEASPYS_TARGETS = {"tau", "xi", "sources", "hazard"}


def assemble(plan: "Blueprint") -> Structure:
    names, design, sources = plan.engine_names, _design(plan.covariates), Axis.of(SOURCE, range(plan.n_sources))
    effects = EffectsLaw(
        plan.curve is not None, sources, Axis("personal", ()), plan.n_clusters, design, plan.correlated, plan.time_scale
    )
    line = plan.curve and Line(plan.curve, sources, effects.source_rows, plan.shared_speed)
    treatment = Treatment(design, plan.pooled, plan.symptomatic) if design.on("treatment").any() else None
    shifts = Shifts(design, _design(plan.visit_covariates), plan.scales.follow_up)
    added = [*_trends(plan), *[shifts] * bool(shifts.names), *([treatment] if treatment else [])]

    chains: list[Chain] = []
    followed: list[Chain] = []
    for (_, _, is_followed), grouped in groupby(names, plan.group_of):
        group, start = list(grouped), chains[-1].outcomes.stop if chains else 0
        rows, law = (
            slice(start, start + len(group)),
            replace(plan.noise[group[0]], may_vanish=SERIAL in plan.deviations),
        )
        stages: list[Stage] = [line or Intercept()]
        if plan.curve and not law.top:
            stages += [plan.curve, Ends(_ranges(plan), rows)] if plan.ends == "learned" else [plan.curve]
        stages += added

        # Levels and slopes are integrated out, unless a hazard or the clusters depend on them, or the law forbids it.
        integrable = isinstance(law, Additive) and law.normal_mixture is not None
        kinds = [] if law.top and line else [kind for kind in plan.deviations if integrable or kind != SERIAL]
        samples = is_followed or not integrable or (not line and plan.n_clusters > 1)
        sampled = [kind for kind in kinds if samples and kind != SERIAL]
        if sampled:
            labels = (*effects.personal.labels, *(f"{kind}_{name}" for kind in sampled for name in group))
            before, effects = effects.size, replace(effects, personal=Axis("personal", labels))
            stages.append(PersonalLine(_deviations(plan, sampled), slice(before, effects.size)))
        integrated = [kind for kind in kinds if kind not in sampled]
        transformed = plan.transform == "learned" and isinstance(law, Additive)
        transform = Transform(tuple(plan.scales.transform_knots[name] for name in group)) if transformed else None
        chains.append(Chain(rows, tuple(stages), law, transform, _deviations(plan, integrated) if integrated else None))
        followed += chains[-1:] * is_followed

    outcomes, spreads = Axis.of(OUTCOME, names), np.array([plan.scales.spreads.get(name, 1.0) for name in names])
    hazard = _hazard(plan, effects, treatment, outcomes, spreads, tuple(followed))
    on_signal = np.where([plan.noise[name].top > 0 for name in names], 1.0, spreads)
    simpler = _simpler(plan)
    return Structure(
        outcomes,
        on_signal,
        tuple(chains),
        effects,
        hazard,
        plan.in_intervals,
        plan.time_scale,
        simpler.structure if simpler else None,
    )


def _design(covariates: list[Covariate]) -> Design:
    terms = Axis.of("term", (term for each in covariates for term in each.terms))
    spreads = np.array([spread for each in covariates for spread in each.spreads], dtype=float)
    return Design(terms, spreads, tuple(frozenset(each.targets) for each in covariates for _ in each.terms))


def _ranges(plan: "Blueprint") -> np.ndarray:
    """(2, K): the model's scale, or five spreads on either side of values that do not keep to it."""
    centres, spreads = (
        np.array([each[name] for name in plan.engine_names]) for each in (plan.scales.centres, plan.scales.spreads)
    )
    on_scale = (abs(centres - 0.5) < 0.6) & (spreads > 0.02) & (spreads < 0.6)
    return np.where(on_scale, [[0.0], [1.0]], centres + np.array([[-5], [5]]) * spreads)


def _deviations(plan: "Blueprint", kinds: list[str]) -> Deviations:
    return Deviations(tuple(kinds), plan.scales.follow_up, plan.scales.origin if plan.lines_in_age else None)


def _trends(plan: "Blueprint") -> list[Stage]:
    """Beside a curve, in the time since entry. Without one, in time, and in both if the two can be told apart."""
    scales = plan.scales

    def knots(all_knots: tuple[float, ...]) -> tuple[float, ...]:
        return all_knots if plan.trend == "spline" else (all_knots[0], all_knots[-1])

    if plan.trend == "none":
        return []
    since_entry = Trend(True, knots(scales.entry_knots))
    if plan.curve:
        return [since_entry]
    return [
        Trend(False, knots(scales.time_knots), scales.origin),
        *[since_entry] * (scales.entries_differ and not plan.lines_in_age),
    ]


def _hazard(
    plan: "Blueprint",
    effects: EffectsLaw,
    treatment: Treatment | None,
    outcomes: Axis,
    spreads: np.ndarray,
    chains: tuple[Chain, ...],
) -> Hazard | None:
    causes, scales = Axis.of("cause", range(1, plan.n_events + 1)), plan.scales
    if not plan.n_events:
        return None
    if not plan.association:
        return LatentWeibull(causes, effects.design, effects.sources, effects.source_rows, plan.time_scale, treatment)
    kind = SplineBaseline if plan.baseline_hazard == "spline" else WeibullBaseline
    return Association(
        causes,
        effects.design,
        kind(causes, plan.hazard_time == "age", scales.hazard_knots),
        outcomes,
        {kind: np.isin(outcomes.labels, names) for kind, names in plan.association.items()},
        chains,
        tuple(scales.centres[name] for name in outcomes.labels),
        spreads,
        np.array(
            [
                np.diff(plan.outcomes[name].scale(np.exp([0, 1]) if plan.outcomes[name].log else [0, 1]))[0]
                for name in outcomes.labels
            ]
        ),
        scales.follow_up,
    )


def _simpler(plan: "Blueprint") -> "Blueprint | None":
    """First without clusters, then without a hazard on the outcomes, and then Leaspy's model if there is a curve."""
    if plan.n_clusters > 1:
        return replace(plan, n_clusters=1)
    if plan.association:
        return replace(plan, association={}, n_events=0)
    covariates = [
        replace(each, targets=[target for target in each.targets if target in LEASPYS_TARGETS | {"cluster"}])
        for each in plan.covariates
    ]
    extras = {
        "deviations": [],
        "trend": "none",
        "ends": "fixed",
        "transform": "none",
        "correlated": False,
        "visit_covariates": [],
    }
    plain = replace(plan, covariates=covariates, **extras)  # type: ignore[arg-type]
    return plain if plan.curve and plain != plan else None
