"""Scoring a fitted model as it stands, on another cohort or a later cut of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from leaspy_lib.data import Data
from leaspy_lib.data.portrait import FEWEST_DESCRIBED
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation.degradation import signs_of_degradation
from leaspy_lib.evaluation.folds import Contender
from leaspy_lib.evaluation.protocol import SAMPLE_SIZE, Protocol
from leaspy_lib.evaluation.result import Evaluation
from leaspy_lib.models import Model
from leaspy_lib.models.landmarks import follow_up

NOTABLE, MOST_NAMED = 0.5, 5  # differences between the cohorts, in standard deviations


def validate(
    model: Model,
    data: Data,
    *,
    known_visits: int = 2,
    landmark: float | None = None,
    horizon: float | None = None,
    landmarks: Sequence[float] | None = None,
    reference: Evaluation | Mapping[str, float] | None = None,
    folds: int = 5,
    boosting: bool = False,
    sample_size: int | None = SAMPLE_SIZE,
    seed: int = 0,
    progress_bar: bool = True,
) -> Evaluation:
    """Score what a fitted model predicts for `data`, as `cross_validate` does, without fitting it again.

    The baselines are cross-validated on `data` in `folds`, so they show what a simple model of this cohort would do.
    `reference` is an earlier evaluation of the model, or its metrics: degradation is judged against it, and its
    landmark and horizon are the default if these data reach that far.
    """
    if not isinstance(model, Model):
        raise InputError(f"Expected a fitted model, not a {type(model).__name__}. Open a file with load().")
    data, n_events = model.prepared(data), getattr(model, "n_events", 0)
    data = _with_causes_of(model, data, n_events) if n_events and data.events is not None else data.without_events()
    causes = np.arange(1, n_events + 1)
    earlier = reference.metrics if isinstance(reference, Evaluation) else reference or {}
    if (
        landmark is horizon is None
        and data.events is not None
        and follow_up(data)[0].max() >= earlier.get("horizon", np.inf)
    ):
        landmark, horizon = earlier.get("landmark"), earlier["horizon"]
    protocol = Protocol(folds, known_visits, landmark, horizon, landmarks, boosting, sample_size, seed)

    def as_it_stands(training: Data, held_out: Data) -> Contender:
        return Contender(model, held_out, causes, [])

    evaluation = protocol.begin(as_it_stands, data, n_events, getattr(model, "device", "cpu"), progress_bar)()
    if n_events and data.events is None:
        evaluation.notes.append("Risks are not scored, as these data have no events.")
    if evaluation.overall.empty and evaluation.event_scores.empty:
        raise InputError(" ".join(["Nothing can be scored: that takes later visits, or events.", *evaluation.notes]))
    evaluation.notes[:0] = _compare_cohorts(evaluation, model, data)
    evaluation.degraded = signs_of_degradation(evaluation, earlier)
    return evaluation


def _with_causes_of(model: Model, data: Data, n_events: int) -> Data:
    """Causes are matched by name where both have names, and else by number."""
    assert data.events is not None
    number_of = {name: cause for cause, name in model.event_names.items()}
    codes = data.events["EVENT_BOOL"]
    if number_of and data.event_names:
        seen = {cause: name for cause, name in data.event_names.items() if (codes == cause).any()}
        if strange := [name for name in seen.values() if name not in number_of]:
            raise InputError(
                f"The model knows no event {strange[0]!r}, only {', '.join(number_of)}. Mend event_labels."
            )
        codes = codes.replace({cause: number_of[name] for cause, name in seen.items()})
    if codes.max() > n_events:
        raise InputError(f"EVENT_BOOL holds the code {codes.max()}, but the model's causes end at {n_events}.")
    return replace(data, events=data.events.assign(EVENT_BOOL=codes), event_names=model.event_names or data.event_names)


def _compare_cohorts(evaluation: Evaluation, model: Model, data: Data) -> list[str]:
    """Set the cohort beside what the model knows of its own. Returns the notes."""
    if (portrait := model.scope.portrait if model.scope else None) is None:
        return [
            "The model keeps no account of its training cohort, so it cannot say how these data differ, or whether "
            f"they are its own. A new fit to {FEWEST_DESCRIBED} subjects or more keeps one."
        ]
    evaluation.overlap, evaluation.cohort_differences = portrait.signature.overlap(data), portrait.beside(data)
    kind, share = evaluation.overlap
    evaluation.metrics["own_share"], notes = share, []
    if kind == "whole":
        notes.append("These are the model's own training data, so its scores are optimistic. Use other subjects.")
    elif kind == "part":
        notes.append(
            f"These are in part the model's own training data: about {share:.0%} of the subjects were in its cohort, "
            "so its scores are optimistic."
        )
    gaps = evaluation.cohort_differences["difference"]
    chance = 3 * np.sqrt(1 / data.n_subjects + 1 / portrait.signature.n_subjects)
    if len(notable := gaps[gaps.abs() > max(NOTABLE, chance)].sort_values(key=np.abs, ascending=False)):
        rows = evaluation.cohort_differences.loc[notable.index[:MOST_NAMED]]
        listed = (f"{name} ({row['mean']:g} against {row['training_mean']:g})" for name, row in rows.iterrows())
        notes.append(f"This cohort differs from the training one in the mean of: {'; '.join(listed)}.")
    return notes
