"""What bootstraps and simulation studies share: cohorts of repeated subjects, and a model fitted to many cohorts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models import Model, ProgressionModel
from leaspy_lib.models.scores import visit_ranks
from leaspy_lib.models.settings import choose_device, whole_number
from leaspy_lib.models.summary import descriptions
from leaspy_lib.workers import spread


def require_progression(model: Model, purpose: str) -> None:
    if not isinstance(model, ProgressionModel):
        raise InputError(f"{purpose} needs a progression model, such as LogisticModel, not a {type(model).__name__}.")
    if not model.outcomes:
        raise InputError(f"{purpose} needs a fitted model: call fit(data) first.")


def seeds(seed: int, replicates: int) -> list[int]:
    """One seed for each replicate. Studies with different seeds share none."""
    sequence = np.random.SeedSequence(whole_number("seed", seed, 0, 2**63 - 1))
    return sequence.generate_state(whole_number("replicates", replicates, 2, 100_000)).tolist()


def repeated(data: Data, positions: np.ndarray) -> Data:
    """The subjects at `positions`, in that order, each repeat under an ID of its own."""
    cohort = data.take(positions)
    ids = pd.Index(np.char.zfill(np.arange(len(positions)).astype(str), len(str(len(positions)))), name="ID")
    events, covariates = (
        None if frame is None else frame.set_axis(ids) for frame in (cohort.events, cohort.covariates)
    )
    return replace(cohort, ids=ids, events=events, covariates=covariates)


def simulate_like(model: ProgressionModel, data: Data, seed: int) -> Data:
    """A cohort from `model` with the visits, covariates and missing cells of `data`, which has the model's outcomes."""
    simulated = model.simulate(visits=data, seed=seed).data
    held = visit_ranks(data) < simulated.visit_counts[data.subject_of_visit]  # an event may have ended the visits
    observed = pd.DataFrame(data.values[held], columns=list(data.outcomes))[list(model.outcomes)].notna()
    covariates = None if data.covariates is None else data.covariates.set_axis(simulated.ids)
    return replace(simulated, values=np.where(observed, simulated.values, np.nan), covariates=covariates)


def refits(
    model: ProgressionModel,
    cohort_of: Callable[[int], Data],
    cohort_seeds: list[int],
    intervals: bool,
    device: str,
    **fit_options: Any,
) -> pd.DataFrame:
    """Each refit's estimates, or its whole summary, and whether it converged, indexed by replicate and parameter.

    A cohort that cannot be fitted, such as one that lacks a rare event, has no rows.
    """
    chosen = choose_device(device, cohort_of(cohort_seeds[0]).values.size)  # a bad design is refused here, and once

    def refitted(replicate: int) -> pd.DataFrame:
        refit, cohort = model.clone(keep_reference=True), cohort_of(cohort_seeds[replicate])
        refit.fit(cohort, seed=replicate, device=chosen, progress_bar=False, **fit_options)
        table = refit.summary() if intervals else refit.estimates().to_frame()
        return _with_signs_of(model, refit, table).assign(converged=refit.converged)

    outcomes = spread(refitted, range(len(cohort_seeds)), "replicates", chosen)
    tables = {replicate: table for replicate, table in enumerate(outcomes) if isinstance(table, pd.DataFrame)}
    if len(tables) < 2:
        refusal = next(outcome for outcome in outcomes if isinstance(outcome, InputError))
        raise InputError(f"Fewer than two replicates could be fitted. {refusal}")
    return pd.concat(tables, names=["replicate", "parameter"])


def _with_signs_of(model: ProgressionModel, refit: ProgressionModel, table: pd.DataFrame) -> pd.DataFrame:
    """A source's sign is a convention. Turn round those of the refit that point against the model's."""
    if not model.n_sources:
        return table
    agreement = (model.parameters["mixing_matrix"] * refit.parameters["mixing_matrix"]).sum(1)
    turned = descriptions(refit.blueprint)["source"].isin(np.flatnonzero(agreement < 0).astype(str))
    mirrored = -table.filter(["estimate", "lower", "upper"]).rename(columns={"lower": "upper", "upper": "lower"})
    table.loc[turned, mirrored.columns] = mirrored[turned]
    return table


def bootstrap(
    model: ProgressionModel, data: Data, replicates: int = 200, seed: int = 0, device: str = "cpu"
) -> pd.DataFrame:
    """Standard errors and 95% percentile intervals from refits to subjects drawn with replacement.

    The rows are those of `model.summary()`, whose own standard error stands beside them as `model_std_error`.
    """
    require_progression(model, "A bootstrap")
    data = model.prepared(data)

    def resampled(seed: int) -> Data:
        return repeated(data, np.random.default_rng(seed).integers(data.n_subjects, size=data.n_subjects))

    fits = refits(model, resampled, seeds(seed, replicates), intervals=False, device=device, start=model)
    groups = fits.groupby("parameter")
    summary, estimates = model.summary(), groups["estimate"]
    columns = {
        "estimate": summary["estimate"],
        "std_error": estimates.std(),
        "lower": estimates.quantile(0.025),
        "upper": estimates.quantile(0.975),
        "model_std_error": summary["std_error"],
        "fits": groups.size(),
        "converged": groups["converged"].sum(),
    }
    return pd.DataFrame(columns, index=summary.index)
