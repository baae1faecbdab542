"""The report's tables, as text for readers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from leaspy_lib.data import Data, Timeline
from leaspy_lib.evaluation import Evaluation
from leaspy_lib.evaluation.forecast_scores import MODEL
from leaspy_lib.models.base import Model
from leaspy_lib.report.plots.results import METHODS
from leaspy_lib.report.wording import capitalized, event_name, moment, timeline_of

MAX_CATEGORIES = 10
FIT_METRICS = (
    ("log_likelihood", "Log-likelihood", 1),
    ("aic", "AIC", 1),
    ("bic", "BIC", 1),
    ("icl", "ICL", 1),
    ("entropy", "Entropy (1 is a sharp split into clusters)", 2),
    ("n_iterations", "Iterations", 0),
)


class Table(NamedTuple):
    caption: str
    cells: pd.DataFrame
    text_columns: int = 1  # the first columns hold words, the others numbers


def number(value: Any, digits: int = 3) -> str:
    if not np.isfinite(value):
        return "–"
    if value and not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}".replace("-", "−")
    decimals = digits - 1 - int(np.floor(np.log10(abs(value)))) if value else 0
    return f"{value:,.{max(decimals, 0)}f}".replace("-", "−")


def interval(estimate: float, lower: float, upper: float) -> str:
    return number(estimate) + ("" if np.isnan(lower) else f" ({number(lower)} to {number(upper)})")


def rounded_interval(estimate: float, lower: float, upper: float, width: float | None = None) -> str:
    """With as many decimals as give its own width, or that of a neighbour, two digits."""
    if not 1e-4 < (width := width or upper - lower) < 1e9 or np.isnan(lower):
        return interval(estimate, lower, upper)
    decimals = max(1 - int(np.floor(np.log10(width))), 0)
    return "{:z,.{n}f} ({:z,.{n}f} to {:z,.{n}f})".format(estimate, lower, upper, n=decimals).replace("-", "−")


def _quartiles(values: np.ndarray | pd.Series) -> str:
    return "{:.4g} ({:.4g} to {:.4g})".format(*pd.Series(values).quantile([0.5, 0.25, 0.75]))


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.0%})"


def cohort(data: Data) -> Table:
    timeline = timeline_of(data)
    first, last = data.first_times * timeline.shown_per_time, data.last_times * timeline.shown_per_time
    rows = [
        ("Subjects", f"{data.n_subjects:,}"),
        ("Visits", f"{data.n_visits:,}"),
        ("Visits per subject", _quartiles(data.visit_counts)),
        (timeline.label("Time from first to last visit"), _quartiles(last - first)),
    ]
    if np.ptp(first):
        rows.insert(3, (timeline.label(f"{capitalized(timeline.noun)} at the first visit"), _quartiles(first)))
    if data.events is not None:
        for code, count in data.events["EVENT_BOOL"].value_counts().sort_index().items():
            rows.append(
                (
                    capitalized(event_name(data.event_names, code)) if code else "Censored",
                    _share(count, data.n_subjects),
                )
            )
    for name, column in () if data.covariates is None else data.covariates.items():
        if column.dtype.kind == "f" and column.nunique() > 2:
            rows.append((str(name), _quartiles(column)))
            continue
        for value, count in column.value_counts().head(MAX_CATEGORIES).items():
            rows.append(
                (f"{name} = {value:g}" if column.dtype.kind == "f" else f"{name} = {value}", _share(count, len(column)))
            )
    return Table("The cohort: counts, and medians with quartiles.", pd.DataFrame(rows, columns=["", "Value"]))


def outcomes(data: Data) -> Table:
    rows = []
    for (name, outcome), column in zip(data.outcomes.items(), data.values.T, strict=True):
        scale = f"{outcome.best:g} to {outcome.worst:g}" if outcome.declared else "the model's scale"
        seen = int(np.isfinite(column).sum())
        missing = _share(len(column) - seen, len(column))
        rows.append((name, scale + ", log scale" * outcome.log, f"{seen:,}", missing, _quartiles(column)))
    columns = ["Outcome", "Best to worst", "Values", "Missing", "Median (quartiles)"]
    return Table("The outcomes, over all visits.", pd.DataFrame(rows, columns=columns), 2)


def settings(model: Model) -> Table:
    rows = [("kind", model.kind), *((name, str(value)) for name, value in model.settings.items() if value is not None)]
    rows = [row for row in rows if row[0] != "delayed_entry" or getattr(model, "n_events", False)]
    metrics = getattr(model, "fit_metrics", {})
    rows += [
        (label, f"{metrics[name]:,.{digits}f}".replace("-", "−"))
        for name, label, digits in FIT_METRICS
        if name in metrics
    ]
    return Table("The model and its fit.", pd.DataFrame(rows, columns=["", "Value"]), 2)


def parameters(summary: pd.DataFrame, meanings: pd.Series, timeline: Timeline, event_names: Mapping[int, str]) -> Table:
    meanings = meanings.str.replace(r"\bage(?=s?\b)", moment(timeline), regex=True)
    cells = {
        "Parameter": summary.index,
        "Meaning": meanings.mask(meanings.duplicated(), "").to_numpy(),
        "Estimate": [number(value, 4) for value in summary["estimate"]],
    }
    caption = "Estimates on the model's scale, where an outcome's best value is 0 and its worst is 1."
    if timeline.unit:
        caption += " Times are in years, and rates are per year."
    caption += "".join(f" Event {cause} is {name}." for cause, name in event_names.items())
    if "note" in summary or summary["std_error"].notna().any():
        caption += " Standard errors and intervals come from the observed information."
        cells["Standard error"] = [number(value, 2) for value in summary["std_error"]]
        cells["95% interval"] = [
            getattr(row, "note", "") or f"{number(row.lower, 4)} to {number(row.upper, 4)}"
            for row in summary.itertuples()
        ]
    return Table(caption, pd.DataFrame(cells), 2)


def candidates(tried: pd.DataFrame) -> Table:
    with_risks = bool(tried["risk_score"].notna().any())
    rows = [
        (
            "Chosen" * row["chosen"],
            capitalized(row["model"]),
            row["n_parameters"],
            *(f"{row[name]:,.1f}".replace("-", "−") for name in ("log_likelihood", "bic")),
            number(row["forecast_score"], 4),
            "–" if np.isnan(row["coverage"]) else f"{row['coverage']:.1%}",
            *[number(row["risk_score"], 3)] * with_risks,
        )
        for _, row in tried.iterrows()
    ]
    columns = ["", "Candidate", "Parameters", "Log-likelihood", "BIC", "Forecast score", "95% coverage"]
    columns += ["Brier score"] * with_risks
    return Table(
        "What the search tried, in order and by rough fits. BIC picks the finalists, which forecast later visits from "
        "the first two. Lower is better for both. Likelihoods with a hazard cannot be set against those without.",
        pd.DataFrame(rows, columns=columns),
        2,
    )


def shrinkage(by_effect: pd.Series) -> Table:
    cells = pd.DataFrame({"Effect": by_effect.index, "Shrinkage": [f"{value:.0%}" for value in by_effect]})
    return Table("Shrinkage: near 100%, a subject's own visits say little about that effect.", cells)


def errors(evaluation: Evaluation) -> Table:
    everything = "All (in SD)"
    losses = pd.concat([pd.concat({everything: evaluation.overall}), evaluation.errors])
    differences = pd.concat([pd.concat({everything: evaluation.differences}), evaluation.differences_by_outcome])
    gaps = {key: interval(*row) for key, row in zip(differences.index, differences.to_numpy(), strict=True)}
    rows = []
    for (name, method), row in zip(losses.index, losses.itertuples(), strict=True):
        mae_gap, crps_gap = (gaps.get((name, method, score), "") for score in ("mae", "crps"))
        shown = f"log {name}" if name in evaluation.log_outcomes else name
        label, count = (shown, f"{row.n:,}") if method == MODEL else ("", "")
        rows.append(
            (label, METHODS[method], count, number(row.mae), mae_gap, number(row.crps), crps_gap, f"{row.coverage:.1%}")
        )
    columns = ["Outcome", "Method", "Values", "MAE", "Model − baseline", "CRPS", "Model − baseline", "95% coverage"]
    return Table(
        "Mean absolute error (MAE) and continuous ranked probability score (CRPS), in each outcome's units, and for "
        "all of them in standard deviations (SD). Lower is better. "
        "Differences have 95% intervals, paired by subject: below zero, the model wins.",
        pd.DataFrame(rows, columns=columns),
        2,
    )


def window(evaluation: Evaluation, timeline: Timeline) -> str:
    assert evaluation.landmark is not None and evaluation.horizon is not None
    return f"from {timeline.number(evaluation.landmark)} to {timeline.spell(evaluation.horizon)} after the first visit"


def event_scores(evaluation: Evaluation, timeline: Timeline, event_names: Mapping[int, str]) -> Table:
    rows = [
        (
            capitalized(event_name(event_names, event)),
            f"{row['events']:,.0f} of {row['at_risk']:,.0f}",
            f"{row['predicted']:.1%}",
            f"{row['observed']:.1%}",
            interval(*row[["auc", "auc_lower", "auc_upper"]]),
            interval(*row[["brier", "brier_lower", "brier_upper"]]),
            number(row["brier_null"]),
        )
        for event, row in evaluation.event_scores.iterrows()
    ]
    columns = [
        "Event",
        "Events seen",
        "Mean predicted risk",
        "Observed risk",
        "AUC",
        "Brier score",
        "Brier, same risk for all",
    ]
    return Table(
        f"Cross-validated risks {window(evaluation, timeline)}, for subjects event-free at the start of that window, "
        "from their visits until then. Scores are weighted for censoring, with 95% intervals.",
        pd.DataFrame(rows, columns=columns),
    )
