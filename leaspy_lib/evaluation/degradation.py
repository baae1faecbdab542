"""Whether a model does worse than it should, or than it did. A sign needs a whole 95% interval beyond a margin."""

from collections.abc import Iterator, Mapping

from leaspy_lib.evaluation.landmarks import ANY_EVENT
from leaspy_lib.evaluation.result import Evaluation

LEVEL, COVERAGE_MARGIN = 0.95, 0.03
SCORE_MARGIN, RISK_MARGIN = 1.05, 1.2  # as ratios
FEWEST_SUBJECTS = 10  # for such intervals to hold


def signs_of_degradation(evaluation: Evaluation, earlier: Mapping[str, float]) -> list[str]:
    """`earlier` holds the metrics of an earlier evaluation, if there is one. A fault that it had is no new sign."""
    signs: list[str] = []
    if len(evaluation.forecasts) and evaluation.forecasts["ID"].nunique() >= FEWEST_SUBJECTS:
        signs += _in_forecasts(evaluation, earlier)
    if len(evaluation.risks) >= FEWEST_SUBJECTS:
        same_window = (earlier.get("landmark"), earlier.get("horizon")) == (evaluation.landmark, evaluation.horizon)
        signs += _in_risks(evaluation, earlier if same_window else {})
    return signs


def _in_forecasts(evaluation: Evaluation, earlier: Mapping[str, float]) -> Iterator[str]:
    """Errors are set against the baselines', since they also grow with nothing but longer follow-up."""
    now, expected = evaluation.metrics, min(earlier.get("coverage", LEVEL), LEVEL)
    if now["coverage_upper"] < expected - COVERAGE_MARGIN:
        yield f"Its 95% intervals hold {now['coverage']:.0%} of later values, where {expected:.0%} is expected."
    for baseline in evaluation.differences.index.unique("baseline"):
        difference, lower, _ = evaluation.differences.xs((baseline, "crps")).to_numpy(float)
        theirs, theirs_before = now[f"{baseline}_scaled_crps"], earlier.get(f"{baseline}_scaled_crps")
        if earlier.get("scaled_crps") and not theirs_before:
            continue
        before = earlier.get("scaled_crps", 0) / theirs_before if theirs_before else 1.0
        if theirs and 1 + lower / theirs > SCORE_MARGIN * max(before, 1):
            yield f"Its forecasts score {difference / theirs:.0%} worse than the baseline {baseline}, fitted here."


def _in_risks(evaluation: Evaluation, earlier: Mapping[str, float]) -> Iterator[str]:
    now = evaluation.event_scores.loc[ANY_EVENT].to_dict()
    if now["auc_upper"] < earlier.get("auc_lower", 0.5):
        before = f"it was {earlier['auc']:.2f}" if "auc_lower" in earlier else "chance gives 0.5"
        yield f"Its AUC is {now['auc']:.2f}, where {before}."
    before_ratio = earlier.get("observed_risk", 0) / earlier["predicted_risk"] if earlier.get("predicted_risk") else 1
    lowest, highest = min(before_ratio, 1) / RISK_MARGIN, max(before_ratio, 1) * RISK_MARGIN
    if now["observed_lower"] > highest * now["predicted"] or now["observed_upper"] < lowest * now["predicted"]:
        yield f"It predicts a mean risk of {now['predicted']:.1%}, where {now['observed']:.1%} is observed."
