"""A cohort in rounded sums over its subjects: enough to say how another differs, and whether it is the same one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from leaspy_lib.data.cohort import Data
from leaspy_lib.data.signature import Signature

FEWEST_DESCRIBED = 10  # subjects behind any figure, and on either side of a share


@dataclass(frozen=True)
class Portrait:
    traits: dict[str, list[float]]  # mean and standard deviation between subjects
    signature: Signature

    @classmethod
    def of(cls, data: Data) -> Self | None:
        """None for a cohort so small that its means would describe its subjects."""
        return cls(_summaries(data), Signature.of(data)) if data.n_subjects >= FEWEST_DESCRIBED else None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Undo `dataclasses.asdict`."""
        traits = {str(name): [float(mean), float(std)] for name, (mean, std) in dict(fields["traits"]).items()}
        return cls(traits, Signature.from_json(fields["signature"]))

    def beside(self, data: Data) -> pd.DataFrame:
        """By trait that both cohorts have: their means and spreads, and the difference in their pooled spread."""
        theirs = _summaries(data)
        rows = {name: [*ours, *theirs[name]] for name, ours in self.traits.items() if name in theirs}
        columns = ["training_mean", "training_std", "mean", "std"]
        table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="trait"), columns, float)
        gap, pooled = table["mean"] - table["training_mean"], np.hypot(table["std"], table["training_std"]) / 2**0.5
        return table.assign(difference=(gap / pooled).where(gap != 0, 0.0))


def _summaries(data: Data) -> dict[str, list[float]]:
    summaries = {}
    for name, column in _traits(data):
        values = column[~np.isnan(column)].astype(float)
        if len(values) < FEWEST_DESCRIBED:
            continue
        exceptions = np.count_nonzero(values != np.median(values))
        if not 0 < exceptions < FEWEST_DESCRIBED:
            mean, std = values.mean(), values.std() if exceptions else 0.0
            digits = 1 - math.floor(math.log10(max(std or abs(mean) / 10, 1e-100)))
            summaries[name] = [round(float(mean), digits), round(float(std), digits)]
    return summaries


def _traits(data: Data) -> Iterator[tuple[str, np.ndarray]]:
    """One number for each subject."""
    yield "time of the first visit", data.first_times
    yield "time to the last visit", data.last_times - data.first_times
    yield "visits", data.visit_counts
    missing = np.add.reduceat(np.isnan(data.values), data.starts[:-1], dtype=np.int32) / data.visit_counts[:, None]
    for (name, outcome), first, share in zip(
        data.outcomes.items(), data.values[data.starts[:-1]].T, missing.T, strict=True
    ):
        yield f"{'log ' * outcome.log}{name} at the first visit", np.log(first) if outcome.log else first
        yield f"share of {name} missing", share
    at_entry = None if data.visit_covariates is None else data.visit_covariates.take(data.starts[:-1])
    for frame in (data.covariates, at_entry):
        for label, column in () if frame is None else frame.items():
            if pd.api.types.is_numeric_dtype(column):
                yield f"covariate {label}", column.to_numpy(float)
                continue
            codes, levels = pd.factorize(column, sort=True)
            for code in np.flatnonzero(np.bincount(codes[codes >= 0]) >= FEWEST_DESCRIBED):
                yield f"covariate {label} = {levels[int(code)]}", codes == code
    if data.events is not None:
        causes = data.events["EVENT_BOOL"].to_numpy()
        for cause in np.unique(causes[causes > 0]):
            yield f"share with event {cause}", causes == cause
