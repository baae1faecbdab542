"""What commands print."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a command loads this module before it has checked its configuration
    import pandas as pd

    from ..experiment.record import Record

FIGURES = {
    "Fit": {"log_likelihood": "log-likelihood {:.1f}", "bic": "BIC {:.1f}"},
    "Held out": {
        "scaled_mae": "forecast error {:.3f} SD",
        "last_value_scaled_mae": "last value {:.3f}",
        "lme_scaled_mae": "linear mixed model {:.3f}",
        "coverage": "95% intervals cover {:.0%}",
    },
    "Events": {
        "auc": "AUC {:.3f}",
        "auc_lower": "at least {:.2f} by its 95% interval",
        "brier": "Brier score {:.3f}",
        "brier_null": "with one risk for all {:.3f}",
    },
}


def say(text: str = "") -> None:
    print(text, flush=True)


def line(heading: str, text: object) -> None:
    say(f"{heading:<12}{text}")


def table(frame: pd.DataFrame, index: bool = False, empty: str = "") -> None:
    say(frame.to_string(index=index, na_rep="", float_format="{:.6g}".format) if len(frame) else empty)


def short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def summary(record: Record) -> None:
    line("Verdict", record.verdict)
    for heading, templates in FIGURES.items():
        if shown := [text.format(record.metrics[name]) for name, text in templates.items() if name in record.metrics]:
            line(heading, ", ".join(shown))
    for note in record.notes:
        line("Note", note)
