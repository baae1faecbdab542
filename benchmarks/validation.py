"""Whether fits find the maximum, intervals cover, clusters are recovered and BIC chooses well.

LEASPY_SHARED=folder python -m benchmarks.validation [part ...]
"""

from argparse import Namespace

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.common import REFERENCES, Rows, clean, main, refereed
from benchmarks.truths import KINDS, RICH, Case, cohort, truth
from leaspy_lib import VisitDesign
from leaspy_lib.models import AutoModel, LogisticModel
from leaspy_lib.studies import recovery_study
from tests.dense import Posterior, subjects_of

MIXTURES = {
    "75 ± 4 (80%), 60 ± 2 (20%)": {"probs": [0.2, 0.8], "tau_mean": [60, 75], "tau_std": [2, 4], "xi_std": 0.4},
    "three unequal": {"probs": [0.15, 0.3, 0.55], "tau_mean": [56, 68, 81], "tau_std": [2, 2, 2.5], "xi_std": 0.3},
}


def maxima(options: Namespace) -> Rows:
    """Default fits from many seeds, against the best known log-likelihood. The referee judges the worst seed."""
    for name, (source, model, best) in REFERENCES.items():
        data = clean(source)
        fits = [model.clone().fit(data, seed=seed, progress_bar=False) for seed in range(options.seeds)]
        worst = min(fits, key=lambda fit: fit.fit_metrics["log_likelihood"])
        value, error = refereed(worst, data)
        row = {
            "model": name,
            "converged": sum(fit.converged for fit in fits),
            "referee − best": value - best,
            "±": error,
        }
        yield row | {
            "ours − referee": worst.fit_metrics["log_likelihood"] - value,
            "our ±": worst.fit_metrics["log_likelihood_error"],
        }


def coverage(options: Namespace) -> Rows:
    """How often 95% intervals hold the truth, in cohorts of 200 subjects: over all parameters, and the extremes."""
    for name in options.kinds:
        study = recovery_study(truth(name), n_subjects=200, replicates=options.cohorts)
        covered = study["coverage"]
        row = {"model": name, "converged": study["converged"].min(), "fewest intervals": study["intervals"].min()}
        row |= {"parameters": len(study), "coverage": covered.mean(), "lowest": covered.min(), "of": covered.idxmin()}
        yield row | {"highest": covered.max(), "outside 91–98%": (~covered.between(0.91, 0.98)).sum()}


def rich(options: Namespace) -> Rows:
    """The same for the parts beyond Leaspy's, with 400 subjects. Twice the gain over the truth should average the
    number of parameters."""
    for name in RICH:
        true, held, gains, converged = truth(name), [], [], 0
        for seed in range(options.cohorts // 5):
            data = cohort(name, 400, seed=seed, missing=0.1, dropout=0.05)
            model = true.clone(keep_reference=True).fit(data, seed=seed, progress_bar=False)
            summary, converged = model.summary(), converged + model.converged
            held.append(true.estimates().between(summary["lower"], summary["upper"]).where(summary["lower"].notna()))
            gains.append(2 * (model.fit_metrics["log_likelihood"] - true.log_likelihood(data)))
        covered = pd.DataFrame(held, dtype=float)
        row = {"model": name, "converged": converged / len(gains), "parameters": true.n_parameters}
        row |= {"2 × gain": np.mean(gains), "intervals": covered.notna().mean(axis=None)}
        yield row | {"coverage": covered.mean().mean(), "lowest": covered.mean().min(), "of": covered.mean().idxmin()}


def filtering(options: Namespace) -> Rows:
    """The filter's error in a subject's log-likelihood, where it is not exact, against brute force."""
    student = RICH["student deviations"]
    cases = {"censored": RICH["censored deviations"], "Student": student._replace(declared={}), "both": student}
    for name, case in cases.items():
        true, data = truth(case), cohort(case, options.cohorts, seed=5)
        exact = [Posterior(subject).log_likelihood for subject in subjects_of(true, data).values()]
        errors = np.array([true.log_likelihood(data.take([row])) for row in range(data.n_subjects)]) - exact
        yield {"values": name, "mean": errors.mean(), "spread": errors.std(), "largest": np.abs(errors).max()}


def plain(options: Namespace) -> Rows:
    """How often AutoModel chooses the plain logistic model that 200 subjects were simulated from."""
    for name in ("logistic", "one outcome"):
        cases = [truth(name, seed) for seed in range(options.seeds)]
        fits = [AutoModel().fit(true.simulate(200, seed=seed).data) for seed, true in enumerate(cases)]
        right = sum(type(fit.chosen) is LogisticModel and fit.n_parameters == cases[0].n_parameters for fit in fits)
        yield {"model": name, "cohorts": len(fits), "right": right}


def clusters(options: Namespace) -> Rows:
    """In ten cohorts of 400 subjects: the adjusted Rand index, and BIC's choice among 1 to 4 clusters."""
    for name, parameters in MIXTURES.items():
        true, agreement, picks = truth(Case(LogisticModel, parameters=parameters)), [], []
        for seed in range(10):
            data, effects = true.simulate(400, seed=seed, visits=VisitDesign(n_visits=8, first_age=66))
            fits = [
                LogisticModel(source_dimension=1, n_clusters=count).fit(data, seed=seed, progress_bar=False)
                for count in range(1, 5)
            ]
            agreement.append(
                adjusted_rand_score(effects["cluster"], fits[true.n_clusters - 1].personalize(data)["cluster"])
            )
            picks.append(1 + np.argmin([fit.bic(data) for fit in fits]))
        yield {
            "clusters": name,
            "lowest index": min(agreement),
            "mean": np.mean(agreement),
            "BIC right": picks.count(true.n_clusters),
        }


def sources(options: Namespace) -> Rows:
    """How often BIC picks the true number of sources from 0 to 3, for 200 subjects and 5 outcomes."""
    for n_sources in range(3):
        picks = []
        for seed in range(options.cohorts // 5):
            data = truth(Case(LogisticModel, 5, n_sources), seed).simulate(200, seed=seed).data
            fits = (
                LogisticModel(source_dimension=count).fit(data, seed=seed, progress_bar=False) for count in range(4)
            )
            picks.append(np.argmin([fit.bic(data) for fit in fits]))
        yield {"true sources": n_sources, "cohorts": len(picks), "BIC right": picks.count(n_sources)}


if __name__ == "__main__":
    main(__doc__, [maxima, coverage, rich, filtering, plain, clusters, sources], seeds=20, cohorts=200, kinds=KINDS)
