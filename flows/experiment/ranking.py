"""The table and the plot that end a sweep."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from leaspy_lib.evaluation import Evaluation

from .record import RISK_SCORE, Record, as_text

PREFERRED = (Evaluation.headline, "bic")  # lower is better in both
SHOWN = (*PREFERRED, "scaled_mae", "auc", RISK_SCORE)
BOTH = "with_risks"
PLOTTED = 40


def rank(titles: list[str], outcomes: list[Record | str]) -> tuple[pd.DataFrame, str | None]:
    """One row for each member, by its position, and the metric that ranks them. A failed member has its message.

    Ranks start again in each group of members that the metric can compare. Fits that did not converge come last,
    and BIC decides between seeds, which share one cross-validation.
    """
    records = [each for each in outcomes if isinstance(each, Record)]
    metric = next((name for name in PREFERRED if any(name in record.comparable for record in records)), None)
    groups: dict[str, int] = {}
    rows = []
    for title, outcome in zip(titles, outcomes, strict=True):
        row: dict[str, Any] = {"group": None, "rank": None, "member": title}
        if isinstance(outcome, str):
            rows.append(row | {"status": "failed", "error": outcome})
            continue
        if metric in outcome.comparable:
            row["group"] = groups.setdefault(outcome.comparable[metric], len(groups) + 1)
        row["status"] = "converged" if outcome.converged else "not converged"
        rows.append(row | {BOTH: None} | {name: outcome.metrics.get(name) for name in SHOWN} | {"run": outcome.run_id})
    table = pd.DataFrame(rows).astype({"group": "Int64"})
    if metric:
        table[BOTH] = _with_risks(table, outcomes) if metric == Evaluation.headline else None
        table = table.sort_values(["group", "status", BOTH, *PREFERRED[PREFERRED.index(metric) :]], kind="stable")
        table["rank"] = (table.groupby("group").cumcount() + 1).astype("Int64")
    return table.dropna(axis="columns", how="all"), metric


def _with_risks(table: pd.DataFrame, outcomes: list[Record | str]) -> pd.Series:
    """The mean of the forecast score and the Brier score, each over the group's best, where risks were scored alike.

    A model without risks has the Brier score of one risk for all.
    """
    scores = pd.Series(float("nan"), table.index)
    for _, rows in table.groupby("group"):
        joint = [
            each for at in rows.index if isinstance(each := outcomes[at], Record) and RISK_SCORE in each.comparable
        ]
        if len({each.comparable[RISK_SCORE] for each in joint}) == 1:
            both = rows[[Evaluation.headline, RISK_SCORE]].astype(float).fillna(joint[0].metrics["brier_null"])
            scores[rows.index] = (both / both.min()).mean(axis="columns")
    return scores


def rule(table: pd.DataFrame, metric: str) -> str:
    measure = f"the mean of {metric} and {RISK_SCORE}, each over its best" if BOTH in table else metric
    return f"{measure}, lower is better, within each group of comparable members"


def winner(table: pd.DataFrame) -> int | None:
    """The position of the best member, if all that are ranked can be compared."""
    return int(table.index[0]) if "group" in table and table["group"].nunique() == 1 else None


def title(changes: dict[str, Any]) -> str:
    shown = as_text({name: value for name, value in changes.items() if name != "output"})
    return " ".join(f"{name}={text}" for name, text in shown.items()) or "defaults"


def plot(table: pd.DataFrame, metric: str) -> Figure:
    """The best members, in a panel for each group."""
    ranked = table.dropna(subset="rank")
    groups = [rows for _, rows in ranked.nsmallest(PLOTTED, "rank").sort_values(["group", "rank"]).groupby("group")]
    heights = [len(rows) + 2 for rows in groups]
    figure = Figure(figsize=(9, 0.6 + 0.3 * sum(heights)), layout="constrained")
    for ax, rows in zip(figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0], groups, strict=True):
        colours = ["C0" if status == "converged" else "white" for status in rows["status"]]
        ax.scatter(rows[metric], range(len(rows)), facecolors=colours, edgecolors="C0", zorder=2)
        labels = [text if len(text) <= 70 else f"…{text[-69:]}" for text in rows["member"]]
        ax.set_yticks(range(len(rows)), labels, parse_math=False)
        ax.set_ylim(len(rows) - 0.5, -0.5)
        ax.ticklabel_format(axis="x", useOffset=False)
        ax.grid(color="0.9")
    figure.supxlabel(f"{metric} (lower is better; hollow: not converged)", fontsize="medium")
    return figure
