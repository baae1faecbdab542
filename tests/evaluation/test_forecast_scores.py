import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from statsmodels.regression.linear_model import OLS

from leaspy_lib.evaluation.forecast_scores import paired_differences
from leaspy_lib.models.scores import PROBABILITIES, crps


def test_crps_is_close_to_the_normal_closed_form():
    z = np.linspace(-4, 4, 17)
    exact = z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - 1 / np.sqrt(np.pi)
    np.testing.assert_allclose(crps(norm.ppf(PROBABILITIES), z), exact, rtol=0.01)


@pytest.mark.parametrize(("shift", "stretch"), [(0.3, 1), (0, 0.7), (0, 1.4)])
def test_crps_prefers_the_true_law(shift, stretch):
    observed, true = norm.ppf(np.arange(0.5, 2000) / 2000), norm.ppf(PROBABILITIES)
    assert crps(true, observed).mean() < crps(shift + stretch * true, observed).mean()


def test_paired_interval_is_the_cluster_robust_one():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(25), rng.integers(1, 9, 25))
    own, theirs = rng.random((2, len(subject))) + rng.random((2, 25))[:, subject]
    rows = [pd.DataFrame({"ID": subject, "method": m, "mae": v, "crps": v}) for m, v in (("model", own), ("b", theirs))]
    reference = OLS(own - theirs, np.ones(len(own))).fit(cov_type="cluster", cov_kwds={"groups": subject}, use_t=True)
    ours = paired_differences(pd.concat(rows)).loc["b", "mae"]
    np.testing.assert_allclose(ours, [reference.params[0], *reference.conf_int()[0]])
