"""What a fit is worth, in words."""

import numpy as np

from leaspy_lib.data import Data
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.limits import crowded
from leaspy_lib.models.planning import FEWEST_PER_CLUSTER
from leaspy_lib.models.training import Training, unseen_levels

FEW_EVENTS, MOST_NAMED = 10, 6
TRY_AUTO = "AutoModel, which is model=auto, finds a model that the data support."


def verdict_on(training: Training) -> tuple[bool, str]:
    if failure := _failure(training):
        return False, f"Not converged: {failure}"
    window, done = training.fit.window, len(training.fit.trace.theta)
    doubts = _doubts(training)
    if training.drifting or training.limits.void_the_clock:
        opening = f"Converged in likelihood only after {done} iterations."
        doubts += ["The course within the data and its forecasts stand.", *[TRY_AUTO] * training.limits.void_the_clock]
    elif not training.blueprint.structure.n_effects:
        opening = f"Converged after {done} iterations, to the maximum of the exact likelihood."
    else:
        steady = "The likelihood" if window.on_ridge else "The estimates"
        opening = (
            f"Converged after {done} iterations. {steady} held steady over the last {window.length}, "
            f"and Monte Carlo error costs about {max(window.noise, 0.01):.2f} in log-likelihood."
        )
    return True, " ".join([opening, *doubts])


def notes_on(training: Training, data: Data) -> list[str]:
    notes, blueprint, cohort = [], training.blueprint, training.cohort
    if blueprint.n_events and data.events is not None:
        if early := int((data.events["EVENT_BOOL"] > 0).sum() - (cohort.cause > 0).sum()):
            counted = f"{early:,} of {data.n_subjects:,} subjects had the event by their first visit"
            notes.append(f"{counted}: they contribute their visits, but no time at risk.")
        for cause, count in enumerate(np.bincount(cohort.cause)[1:], 1):
            if count < FEW_EVENTS:
                event = data.event_names.get(cause, f"Event {cause}")
                notes.append(f"{event} is seen in only {count} of the subjects, too few for reliable risks.")
    for name, top in blueprint.top_levels.items():
        if unseen := len(unseen_levels(blueprint, cohort, name)):
            notes.append(f"{unseen} of the {top + 1} levels of {name!r} never occur, so they are fitted as impossible.")
    return notes


def _failure(training: Training) -> str | None:
    window, done, flat = training.fit.window, len(training.fit.trace.theta), training.limits.flat
    sizes = training.parameters.get("probs", np.ones(1)) * training.n_subjects
    if len(sizes) > 1 and sizes.min() < FEWEST_PER_CLUSTER:
        return (
            f"cluster {sizes.argmin()} emptied, down to {sizes.min():.1f} subjects. "
            f"The data do not support {len(sizes)} clusters: lower n_clusters."
        )
    if flat.any() and not flat.all():
        moving = (~flat).sum()
        return (
            f"the data hold {'one class that progresses' if moving == 1 else f'{moving} classes that progress'}. "
            f"The other {sizes[flat].sum() / sizes.sum():.0%} of the subjects hardly change, so they have no onset and "
            "no speed. Lower n_clusters, or use TrendModel with n_clusters, whose classes may be flat."
        )
    if (training.lost or not window.converged) and (crowding := _crowding(training)):
        return f"{crowding[0]} {TRY_AUTO}"
    if training.lost:
        return f"subjects differ far more than they change, so there is no course for a curve to follow. {TRY_AUTO}"
    if window.converged and training.has_split_posteriors:
        cause = "many subjects fit the model in several ways, so its likelihood cannot be trusted."
        return f"{cause} Instead, {_simplification(training.blueprint)}"
    if window.converged:
        return None
    if not window.long_enough:
        return f"{done} iterations leave too few to average. Leave n_iter out, or raise it."
    reason = "were still moving" if window.moving else "had left a better fit" if window.fallen else "were too noisy"
    return f"after {done} iterations the parameters {reason}. Raise n_iter, or {_simplification(training.blueprint)}"


def _doubts(training: Training) -> list[str]:
    doubts, limits = _crowding(training), training.limits
    if names := training.drifting:
        listed = ", ".join(names[:MOST_NAMED]) + f" and {len(names) - MOST_NAMED} more" * (len(names) > MOST_NAMED)
        doubts.append(f"The data leave open {listed}, which went on moving at no gain.")
    if limits.far.any():
        age = training.parameters["tau_mean"][limits.far][0]
        doubts.append(f"The reference time, {age:.4g}, lies far from every visit, so tau_mean, g and v0 mean little.")
    elif limits.flat.any():
        doubts.append("Subjects differ far more than they change, so their onsets mean little.")
    if limits.same_speed.size and limits.same_speed.all():
        doubts.append("The data show no spread of speeds.")
    doubts += [
        f"The groups of {each.name!r} start alike, as a trial's arms do. Their years_earlier and times_faster hold "
        f"from birth. If it is a treatment, use treatment={each.name!r}, or treatment_effect."
        for each in training.blueprint.covariates
        if each.like_an_arm
    ]
    return doubts


def _crowding(training: Training) -> list[str]:
    return [
        f"{share:.0%} of the values of {name!r} lie at one end of its range, where this model can put at most half. "
        "Use ends='learned', or obs_models='ordinal' if it has few levels."
        for name, share in crowded(training.blueprint, training.cohort).items()
    ]


def _simplification(blueprint: Blueprint) -> str:
    steps = {
        "fewer clusters": blueprint.n_clusters > 1,
        "no learned transform": blueprint.transform == "learned",
        "fixed ends": blueprint.ends == "learned",
        "fewer deviations": blueprint.deviations,
        "fewer sources": blueprint.n_sources,
        "fewer covariates": blueprint.covariates,
    }
    if possible := [step for step, applies in steps.items() if applies]:
        return f"try {' or '.join(possible[:3])}. {TRY_AUTO}"
    return f"try another model. {TRY_AUTO}"
