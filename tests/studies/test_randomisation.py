import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.regression.linear_model import OLS

from leaspy_lib.errors import InputError
from leaspy_lib.studies.trials.randomisation import Comparison


def compared(treated, strata=None, known=None):
    count = len(treated)
    return Comparison(
        treated, np.zeros(count, int) if strata is None else strata, np.zeros((count, 1)) if known is None else known, 0
    )


def test_without_a_baseline_it_is_the_exact_permutation_test_of_welchs_statistic():
    treated, scores = np.arange(14) < 5, np.random.default_rng(0).exponential(size=14) + (np.arange(14) < 5)

    def welch(first, second, axis=-1):
        return np.abs(stats.ttest_ind(first, second, axis=axis, equal_var=False).statistic)

    exact = stats.permutation_test((scores[treated], scores[~treated]), welch, alternative="greater")
    assert abs(compared(treated).statistic(scores)) == pytest.approx(exact.statistic)
    assert compared(treated).test(scores, 0.95).p_value == pytest.approx(exact.pvalue, abs=0.012)  # four errors


def test_with_a_baseline_and_strata_it_is_close_to_the_analysis_of_covariance():
    random = np.random.default_rng(1)
    strata, known = random.integers(3, size=600), random.normal(size=(600, 2))
    treated = random.random(600) < 0.3 + 0.15 * strata + 0.1 * known[:, 0]
    scores = known @ [2, -1] + 3 * strata + 0.2 * treated + random.normal(size=600)
    reference = OLS(scores, np.column_stack([treated, known, np.eye(3)[strata]])).fit(cov_type="HC1")
    assert compared(treated, strata, known).statistic(scores) == pytest.approx(reference.tvalues[0], rel=0.04)


def test_strata_are_re_randomised_apart():
    """In matched pairs the exact test flips signs."""
    scores = np.random.default_rng(2).normal(size=(10, 2)) + [0.8, 0] + 50 * np.arange(10)[:, None]
    exact = stats.permutation_test([scores[:, 0] - scores[:, 1]], np.mean, permutation_type="samples").pvalue
    pairs = compared(np.arange(20) % 2 == 0, np.arange(20) // 2)
    assert pairs.test(scores.ravel(), 0.95).p_value == pytest.approx(exact, abs=4 * (exact / 9999) ** 0.5)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.integers(12, 60), st.sampled_from([0.5, 0.8, 0.95]), st.booleans())
def test_the_critical_value_agrees_with_the_p_value_whichever_arm_is_treated(seed, count, level, tied):
    random = np.random.default_rng(seed)
    treated, strata, known = np.arange(count) % 3 == 0, np.arange(count) % 2, random.normal(size=(count, 2))
    scores = random.standard_t(2, count) + random.random() * treated
    scores, known = (np.sign(scores), 0 * known) if tied else (scores, known)
    comparison, swapped = compared(treated, strata, known), compared(~treated, strata, known)
    p_value, critical = comparison.test(scores, level)
    assert (p_value <= 1 - level + 1e-12) == (abs(comparison.statistic(scores)) > critical)
    assert swapped.statistic(3 * scores + 1) == pytest.approx(-comparison.statistic(scores))
    assert swapped.test(scores, level).p_value == p_value


def test_arms_that_the_design_determines_are_refused():
    treated = np.arange(40) < 20
    with pytest.raises(InputError, match="No stratum holds both"):
        compared(treated, treated.astype(int))
    with pytest.raises(InputError, match="determine the arm"):
        compared(treated, known=5.0 * treated[:, None])
