"""A large cohort in ever larger samples. A sum over its subjects is known well enough long before all are seen."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from leaspy_lib.parts.cohort import ScaledCohort

HANDS, FIRST_HAND = 6, 900
RARE = 200  # subjects of a kind, below which all of them are taken


class Portions(NamedTuple):
    """Subjects' positions. Each round deals `HANDS` like hands of the others, and doubles the number seen."""

    unusual: np.ndarray
    rounds: Iterator[list[np.ndarray]]


def portions(cohort: ScaledCohort, random: np.random.Generator) -> Portions:
    leverages = _leverages(cohort)
    unusual = leverages > 1 / RARE + leverages.mean()
    others = np.flatnonzero(~unusual)
    return Portions(
        np.flatnonzero(unusual), _rounds(others[np.lexsort([random.random(len(others)), leverages[others]])])
    )


def _leverages(cohort: ScaledCohort) -> np.ndarray:
    """In a regression on what informs parameters. It is about 1 / n for n subjects who alone have some trait."""
    of_visits = np.column_stack([~np.isnan(cohort.values), cohort.visit_covariates**2])
    causes = cohort.cause[:, None] == np.unique(cohort.cause)
    design = np.column_stack([np.add.reduceat(of_visits, cohort.starts[:-1]), cohort.covariates, causes])
    design = design / (np.linalg.norm(design, axis=0) + 1e-30)
    return ((design @ np.linalg.pinv(design.T @ design, 1e-10, hermitian=True)) * design).sum(1)


def _rounds(ordered: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Multiples of the golden ratio spread each round and hand evenly along the order."""
    queue = ordered[np.argsort(np.arange(len(ordered)) * (5**0.5 - 1) / 2 % 1)]
    ends = HANDS * FIRST_HAND * 2 ** np.arange(30)
    for dealt in np.split(queue, ends[ends < len(queue) / 1.5]):
        yield np.array_split(dealt, HANDS)
