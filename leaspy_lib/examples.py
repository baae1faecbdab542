"""The small synthetic cohorts that come with the package. `data/generate.py` writes them."""

from pathlib import Path

from leaspy_lib.data import Data, Outcome
from leaspy_lib.errors import unknown

SCORES = {
    "MMSE": Outcome(best=30, worst=0),
    "ADAS": Outcome(best=0, worst=70),
    "FAQ": Outcome(best=0, worst=30),
    "Hippocampus": Outcome(best=4.5, worst=1.5),
}
EXAMPLES: dict[str, dict] = {
    "cognition": {"outcomes": SCORES},
    "cognition-events": {"outcomes": {**SCORES, "CDR": Outcome(best=0, worst=3)}, "covariates": ["APOE4", "sex"]},
    "cognition-subtypes": {"outcomes": SCORES},
    "cognition-trial": {
        "outcomes": SCORES,
        "time_column": "MONTH",
        "time_unit": "months",
        "covariates": ["arm", "region"],
        "references": {"arm": "placebo"},
    },
}


def example_path(name: str = "cognition") -> Path:
    if name not in EXAMPLES:
        raise unknown("example", name, EXAMPLES)
    installed = Path(__file__).parent / "example_data"
    return (installed if installed.is_dir() else Path(__file__).parents[1] / "data") / f"{name}.csv"


def load_example(name: str = "cognition") -> Data:
    return Data.read(example_path(name), **EXAMPLES[name])
