"""Choosing among progression models that were fitted to one cohort."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation.refits import require_progression, seeds, simulate_like
from leaspy_lib.models import ProgressionModel
from leaspy_lib.models.nesting import nesting
from leaspy_lib.workers import spread

SHORTFALL = 1.0  # a larger model may end this far below a smaller one by Monte Carlo error alone


class LikelihoodRatio(NamedTuple):
    statistic: float
    degrees_of_freedom: int
    p_value: float  # NaN if there is none to trust
    note: str


def compare_models(models: Mapping[str, ProgressionModel] | Sequence[ProgressionModel], data: Data) -> pd.DataFrame:
    """The log-likelihood, AIC and BIC of fitted models, in the order given.

    Each is also tested against the largest of the others that is a special case of it, as by `likelihood_ratio_test`.
    """
    named = dict(models) if isinstance(models, Mapping) else {str(at): model for at, model in enumerate(models)}
    _require_comparable(list(named.values()))
    table = pd.DataFrame(
        [(model.converged, model.n_parameters, model.log_likelihood(data)) for model in named.values()],
        pd.Index(list(named), name="model"),
        ["converged", "n_parameters", "log_likelihood"],
    )
    n_subjects = next(iter(named.values())).prepared(data).n_subjects
    for name, penalty in (("aic", 2), ("bic", np.log(n_subjects))):
        table[name] = penalty * table["n_parameters"] - 2 * table["log_likelihood"]
        table[f"delta_{name}"] = table[name] - table[name].min()
    tests = {}
    for name, model in named.items():
        if cases := [other for other in named if _is_special_case(named[other], model)]:
            against = max(cases, key=lambda other: named[other].n_parameters)
            statistic = 2 * (table["log_likelihood"][name] - table["log_likelihood"][against])
            tests[name] = (against, *_chi_square(named[against], model, statistic))
    return table.join(pd.DataFrame(list(tests.values()), list(tests), ["against", *LikelihoodRatio._fields]))


def likelihood_ratio_test(
    smaller: ProgressionModel, larger: ProgressionModel, data: Data, replicates: int | None = None, seed: int = 0
) -> LikelihoodRatio:
    """Test a fitted model against a fitted one that contains it.

    The χ² law does not hold for added sources or clusters, and no p-value is then given. With `replicates`, both models
    are refitted to that many cohorts simulated from the smaller one, which gives a p-value in every case.
    """
    _require_comparable([smaller, larger])
    if not _is_special_case(smaller, larger):
        raise InputError("The first model is not a special case of the second. Swap them, or compare them by BIC.")
    test = _chi_square(smaller, larger, 2 * (larger.log_likelihood(data) - smaller.log_likelihood(data)))
    if replicates is None:
        return test
    design = larger.prepared(data)

    def simulated_statistic(seed: int) -> float:
        cohort = simulate_like(smaller, design, seed)
        low, high = (
            m.clone().fit(cohort, seed=seed, progress_bar=False).log_likelihood(cohort) for m in (smaller, larger)
        )
        return 2 * (high - low)

    outcomes = spread(simulated_statistic, seeds(seed, replicates), "replicates")
    statistics = np.array([outcome for outcome in outcomes if not isinstance(outcome, InputError)])
    if not len(statistics):
        raise InputError(f"No simulated cohort could be fitted. {outcomes[0]}")
    p_value = (1 + np.count_nonzero(statistics >= test.statistic)) / (1 + len(statistics))
    refused = f" Another {replicates - len(statistics)} could not be fitted." if len(statistics) < replicates else ""
    return test._replace(p_value=float(p_value), note=f"From {len(statistics)} simulated cohorts.{refused}")


def _chi_square(smaller: ProgressionModel, larger: ProgressionModel, statistic: float) -> LikelihoodRatio:
    added, places = larger.n_parameters - smaller.n_parameters, nesting(smaller.blueprint, larger.blueprint) or set()
    p_value, note = float(chdtrc(added, max(statistic, 0))), ""
    if "open" in places:
        p_value, note = (
            np.nan,
            "χ² does not hold for added sources, clusters or serial deviations: use BIC, or simulate the test.",
        )
    elif statistic < -2 * SHORTFALL or not (smaller.converged and larger.converged):
        p_value, note = np.nan, "A model is not at its maximum on these data: refit it."
    elif "boundary" in places:
        note = "The smaller model lies on the boundary of the larger, so the p-value errs on the large side."
    return LikelihoodRatio(statistic, added, p_value, note)


def _is_special_case(smaller: ProgressionModel, larger: ProgressionModel) -> bool:
    return nesting(smaller.blueprint, larger.blueprint) is not None


def _require_comparable(models: list[ProgressionModel]) -> None:
    """Likelihoods must be densities of the same observations, on the same scale."""
    if not models:
        raise InputError("Give at least one fitted model to compare.")
    for model in models:
        require_progression(model, "A comparison of likelihoods")
    for what, described in (
        ("outcomes or their ranges", [model.outcomes for model in models]),
        ("the outcomes that have levels", [model.blueprint.top_levels for model in models]),
        (
            "events or delayed entry",
            [model.n_events and (model.n_events, model.blueprint.delayed_entry) for model in models],
        ),
    ):
        if any(each != described[0] for each in described):
            raise InputError(
                f"These models differ in {what}, so their likelihoods cannot be compared. Use cross_validate."
            )
