"""Can a study of this size recover this model? Simulate, refit and compare."""

from typing import Any

import numpy as np
import pandas as pd

from leaspy_lib.data import Data
from leaspy_lib.evaluation.refits import refits, require_progression, seeds
from leaspy_lib.models import ProgressionModel


def recovery_study(
    model: ProgressionModel,
    n_subjects: int = 200,
    replicates: int = 100,
    seed: int = 0,
    device: str = "cpu",
    **design: Any,
) -> pd.DataFrame:
    """The bias, error and interval coverage of each parameter of `summary`, taking `model` as the truth.

    `design` goes to `simulate`. Each refit starts from its own cohort alone. One that does not converge still counts.
    """
    require_progression(model, "A recovery study")
    model = model.canonical()

    def simulated(seed: int) -> Data:
        return model.simulate(n_subjects=n_subjects, seed=seed, **design).data

    fits, truth = refits(model, simulated, seeds(seed, replicates), intervals=True, device=device), model.estimates()
    true = truth.reindex(fits.index.get_level_values("parameter")).to_numpy()
    has_interval = fits[["lower", "upper"]].notna().all(axis=1)
    groups = fits.assign(
        squared_error=(fits["estimate"] - true) ** 2,
        covered=((fits["lower"] <= true) & (true <= fits["upper"])).astype(float).where(has_interval),
    ).groupby("parameter")
    means = groups.mean(numeric_only=True)
    columns = {
        "truth": truth,
        "bias": means["estimate"] - truth,
        "rmse": np.sqrt(means["squared_error"]),
        "std": groups["estimate"].std(),
        "std_error": means["std_error"],
        "coverage": means["covered"],
        "intervals": groups["covered"].count(),
        "fits": groups.size(),
        "converged": groups["converged"].sum(),
    }
    return pd.DataFrame(columns, index=truth.index)
