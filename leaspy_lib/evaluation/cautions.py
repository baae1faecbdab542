"""What a reader must know before trusting a model, beyond its verdict."""

from collections.abc import Iterator

from leaspy_lib.evaluation.degradation import FEWEST_SUBJECTS, LEVEL
from leaspy_lib.evaluation.result import Evaluation
from leaspy_lib.models import Model

RIVALS = {
    "last_value": "carrying the last value forward",
    "lme": "a linear mixed model",
    "boosting": "gradient boosting",
}
FAIR_COVERAGE = 0.93
MOST_NAMED = 6


def cautions(model: Model, evaluation: Evaluation | None = None) -> list[str]:
    """Parameters that are open, baselines that clearly forecast better, and intervals that clearly cover too little."""
    scored = evaluation and len(evaluation.forecasts) and evaluation.forecasts["ID"].nunique() >= FEWEST_SUBJECTS
    return [*_open_parameters(model), *(_weak_forecasts(evaluation) if evaluation and scored else ())]


def _open_parameters(model: Model) -> Iterator[str]:
    summary = model.summary()
    if "note" in summary and len(rows := summary.index[summary["note"] == "not identified"]):
        kinds = list(rows if len(rows) <= MOST_NAMED else rows.str.split("[").str[0].unique())
        yield (
            f"The data leave {len(rows)} of {len(summary)} parameters open: {', '.join(kinds)}. "
            "Do not quote these. The intervals of the typical course allow for them."
        )


def _weak_forecasts(evaluation: Evaluation) -> Iterator[str]:
    metrics = evaluation.metrics
    for baseline in evaluation.differences.index.unique("baseline"):
        for score, words in (("crps", "CRPS"), ("mae", "mean error")):
            difference, lower, _ = evaluation.differences.xs((baseline, score)).to_numpy(float)
            if lower > 0:
                share = difference / metrics[f"scaled_{score}"]
                yield f"A baseline forecasts better: the {words} of {RIVALS[baseline]} is {share:.1%} lower."
                break
    if metrics.get("coverage_upper", 1) < LEVEL and metrics["coverage"] < FAIR_COVERAGE:
        yield (
            f"The 95% intervals of forecasts are too narrow: they hold {metrics['coverage']:.1%} of later values "
            f"({metrics['coverage_lower']:.1%} to {metrics['coverage_upper']:.1%})."
        )
