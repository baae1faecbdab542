import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from leaspy_lib.data import Data, Outcome, check_fittable, check_scale
from leaspy_lib.data.checks import trend
from leaspy_lib.errors import InputError


def cohort(seed=0, n_subjects=40, n_visits=5, years=6.0):
    """Logistic trajectories without noise, in the column y."""
    rng = np.random.default_rng(seed)
    elapsed = np.tile(np.linspace(0, years, n_visits), n_subjects)
    stage = rng.normal(-1, 1.5, n_subjects).repeat(n_visits) + 0.3 * elapsed
    return pd.DataFrame({"ID": np.arange(n_subjects).repeat(n_visits), "TIME": 70 + elapsed, "y": special.expit(stage)})


def test_small_noisy_cohorts_pass():
    for seed in range(100):
        rng, frame = np.random.default_rng(seed), cohort(seed, n_subjects=25, n_visits=3, years=1)
        frame = frame.assign(
            gaussian=frame.y + rng.normal(0, 0.25, 75),
            heavy=frame.y + 0.1 * rng.standard_t(3, 75),
            binary=rng.binomial(1, frame.y),
            ordinal=rng.binomial(4, frame.y),
        )
        outcomes = dict.fromkeys(["gaussian", "heavy", "binary"], Outcome()) | {"ordinal": Outcome(0, 4)}
        check_fittable(Data.from_dataframe(frame, outcomes=outcomes), bounded=True)


def test_reference_cohorts_pass(cohorts):
    paths = sorted(cohorts.glob("clean/*.csv"))
    assert paths
    for path in paths:
        check_fittable(Data.read(path), bounded=True, worsening=False)


@pytest.mark.parametrize(
    ("change", "outcome", "message"),
    [
        (lambda f: 1 - f.y, Outcome(), "'z' falls with time"),
        (lambda f: 30 - 30 * f.y, Outcome(0, 30), "falls with time, towards its declared best of 0.*model=auto"),
        (lambda f: 70 * f.y, Outcome(70, 0), "rises with time, towards its declared best of 70.*model=auto"),
        (lambda f: 30 * f.y, Outcome(), r"far outside \[0, 1\]"),
        (lambda f: f.y.mask(f.index == 3, -99), Outcome(), "1 value far outside"),
        (lambda f: f.y.mask(f.index == 3, 45.3), Outcome(), "1 value far outside"),
        (lambda f: 0.5, Outcome(), "is constant"),
        (lambda f: f.ID % 2, Outcome(), "constant within every subject"),
        (lambda f: np.nan, Outcome(), "never observed"),
    ],
)
def test_unfit_outcomes(change, outcome, message):
    data = Data.from_dataframe(cohort().assign(z=change), outcomes={"y": Outcome(), "z": outcome})
    with pytest.raises(InputError, match=message):
        check_fittable(data, bounded=True)


def test_a_line_takes_any_scale_and_a_curve_does_not_even_for_one_patient():
    data = Data.from_dataframe(cohort().assign(y=lambda f: 30 * f.y + 2))
    check_fittable(data, bounded=False)
    with pytest.raises(InputError, match="far outside"):
        check_scale(data.keep_visits(np.arange(data.n_visits) == 0))


def test_a_code_among_the_ages_is_refused_but_an_age_of_99_is_not():
    frame = cohort()
    frame.loc[0, "TIME"] = 99
    check_fittable(Data.from_dataframe(frame), bounded=True)
    frame.loc[0, "TIME"] = -99
    with pytest.raises(InputError, match="times are codes"):
        check_fittable(Data.from_dataframe(frame), bounded=True)


def test_all_reasons_come_at_once():
    data = Data.from_dataframe(cohort(n_visits=1).assign(z=1, site="A"), covariates=["site"])
    with pytest.raises(InputError, match=r"(?s)3 problems.*single visit.*'z' is constant.*'site' is the same"):
        check_fittable(data, bounded=True)


def test_trend_agrees_with_a_t_test_of_slopes():
    frame = cohort(n_subjects=12)
    frame["y"] += np.random.default_rng(0).normal(0, 0.4, len(frame))
    slopes = np.polyfit(frame.TIME[:5], frame.y.to_numpy().reshape(12, 5).T, 1)[0]
    found = trend(frame.ID.to_numpy(), frame.TIME.to_numpy(), frame.y.to_numpy())
    assert found == pytest.approx((slopes.mean(), stats.ttest_1samp(slopes, 0).pvalue / 2))
