"""Whether intervals hold in hard designs, and whether a verdict depends on the seed or the length of the run.

LEASPY_SHARED=folder python -m benchmarks.trust [part ...]
"""

from argparse import Namespace
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import real
from benchmarks.common import REFERENCES, Rows, clean, main, timed
from benchmarks.truths import VISITS, course
from leaspy_lib import Outcome, VisitDesign
from leaspy_lib.models import JointModel, LogisticModel, ProgressionModel, TrendModel

BASE = course(LogisticModel, 4, 1) | {"noise_std": 0.05}
DESIGNS = {
    "fast outcomes": (200, {"v0": 4 * BASE["v0"]}, Outcome(), VISITS),
    "a floor": (200, {"noise_std": 0.1}, Outcome(0, 1), replace(VISITS, first_age=60)),
    "short follow-up": (200, {"xi_std": 0.15}, Outcome(), replace(VISITS, n_visits=4, interval=0.5)),
    "30 subjects": (30, {}, Outcome(), VISITS),
}


def hard(options: Namespace) -> Rows:
    """Coverage of 95% intervals, for parameters and for forecasts of new subjects from two visits."""
    for name in options.designs:
        size, (true, visits) = DESIGNS[name][0], _truth(name)
        truth, covered, forecasts, converged = true.estimates(), [], [], 0
        for seed in range(options.cohorts):
            fit = LogisticModel(source_dimension=1).fit(true.simulate(size, seed, visits).data, seed=seed)
            table = fit.summary().loc[truth.index]
            is_loading = truth.index.str.startswith("mixing_matrix")  # a source's sign is a convention
            signs = np.where(is_loading, np.sign(truth[is_loading] @ table["estimate"][is_loading]), 1)
            covered.append(
                (signs * truth).between(table["lower"], table["upper"]).astype(float).where(table["lower"].notna())
            )
            forecasts.append(_forecast_coverage(fit, true, visits, seed))
            converged += fit.converged
        shares, lacking = pd.DataFrame(covered).mean(), pd.DataFrame(covered).isna().mean()
        row = {"design": name, "converged": converged, "parameters": shares.mean(), "lowest": shares.min()}
        row |= {"of": shares.idxmin(), "left open": lacking.mean(), "most": lacking.max(), "often": lacking.idxmax()}
        yield row | {"forecasts": np.mean(forecasts)}


def steady(options: Namespace) -> Rows:
    """Five seeds and a run four times as long, on the real cohorts: verdicts, and rows whose intervals do not meet."""
    for name in real.LAYOUTS:
        data = real.raw(name)
        for kind in (TrendModel, LogisticModel, JointModel)[: 2 + (data.events is not None)]:
            try:
                runs = [timed(kind().fit, data, seed=seed) for seed in range(5)]
            except ValueError:
                yield {"cohort": name, "model": kind.kind, "verdicts": "refused"}
                continue
            fits = [fit for fit, _ in runs] + [kind().fit(data, n_iter=4 * len(runs[0][0].traces))]
            tables = pd.concat([fit.summary() for fit in fits]).groupby("parameter")
            yield {
                "cohort": name,
                "model": kind.kind,
                "verdicts": "; ".join(sorted({fit.verdict.split(" after")[0].split(":")[0] for fit in fits})),
                "apart": (tables["lower"].max() > tables["upper"].min()).sum(),
                "log-likelihoods span": np.ptp([fit.fit_metrics["log_likelihood"] for fit in fits]),
                "most seconds": max(seconds for _, seconds in runs),
            }


def seeds(options: Namespace) -> Rows:
    """How far below a long run the worst of 40 seeds ends."""
    for name in ("paquid", "pbc"):
        data, model = clean(name), REFERENCES[name].model
        best = model.clone().fit(data, n_iter=200).log_likelihood(data)
        gaps = [best - model.clone().fit(data, seed=seed).log_likelihood(data) for seed in range(40)]
        yield {"cohort": name, "median": np.median(gaps), "worst": max(gaps)}


def large(options: Namespace) -> Rows:
    """How many standard errors a default fit of a large cohort lies from a run of 60 iterations."""
    for name in ("plain", "a floor", "fast outcomes"):
        true, visits = _truth(name)
        data = true.simulate(options.subjects, 0, visits).data
        table = LogisticModel(source_dimension=1).fit(data).summary()
        long = LogisticModel(source_dimension=1).fit(data, n_iter=60, seed=1).estimates()
        gaps = (table["estimate"] - long).abs() / table["std_error"]
        yield {"design": name, "median": gaps.median(), "largest": gaps.max(), "of": gaps.idxmax()}


def _truth(design: str) -> tuple[ProgressionModel, VisitDesign]:
    _, changes, outcome, visits = DESIGNS.get(design, (0, {}, Outcome(), VISITS))
    return LogisticModel.from_parameters(BASE | changes, {f"y{k}": outcome for k in range(4)}).canonical(), visits


def _forecast_coverage(fit: ProgressionModel, true: ProgressionModel, visits: VisitDesign, seed: int) -> float:
    data = true.simulate(60, seed + 10**6, visits).data
    known = np.arange(data.n_visits) - data.starts[data.subject_of_visit] < 2
    later = data.keep_visits(~known)
    ends = fit.forecast_quantiles(data.keep_visits(known), later.to_dataframe()[["ID", "TIME"]], [0.025, 0.975])
    return float(((ends[..., 0] <= later.values) & (later.values <= ends[..., 1])).mean())


if __name__ == "__main__":
    main(__doc__, [hard, steady, seeds, large], cohorts=200, designs=list(DESIGNS), subjects=100_000)
