"""What users may set on a model and on a fit, checked as soon as it is given."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral
from pathlib import Path
from typing import Any

import torch

from leaspy_lib.errors import InputError, unknown
from leaspy_lib.parts.hazards.association import MEANINGS as ASSOCIATIONS
from leaspy_lib.parts.noise import LAWS
from leaspy_lib.parts.noise.deviations import KINDS as DEVIATIONS

COVARIATE_TARGETS = ("tau", "xi", "sources", "level", "slope", "visit", "cluster", "hazard")
CHOICES = {
    "trend": ("none", "linear", "spline"),
    "ends": ("fixed", "learned"),
    "transform": ("none", "learned"),
    "baseline_hazard": ("weibull", "spline"),
    "hazard_time": ("entry", "age"),
}
LATENT = "latent"
MOST_CLUSTERS, MOST_SOURCES, MOST_ITERATIONS = 20, 50, 100_000
LEASPY_SPELLINGS = {"nb_iter": "n_iter", "nb_burnin": "n_burn_in_iter"}
GPU_CELLS = 500_000  # from here on a GPU is the faster device


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}.")
    return int(value)


def refuse_unknown(given: Iterable[str], known: Iterable[str], what: str = "setting") -> None:
    choices = list(known)
    for name in given:
        if name not in choices:
            raise unknown(what, name, choices)


def choose_device(name: str | torch.device, cells: int = 0) -> torch.device:
    """`auto` is the GPU, if there is one and the cohort has enough cells to pay for it."""
    if str(name) == "auto":
        name = "cuda" if cells >= GPU_CELLS and torch.cuda.is_available() else "cpu"
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise unknown("device", name, ("cpu", "cuda", "auto"))
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"The device {name} was asked for, but PyTorch finds no such GPU here. Use cpu or auto.")
    return torch.device(name)


@dataclass
class ModelSettings:
    """See `ProgressionModel`. Values end up as plain JSON."""

    name: str | None = None
    dimension: int | None = None
    source_dimension: int | None = None
    obs_models: str | dict[str, str] | None = None
    covariates: list[str] | dict[str, list[str]] | None = None
    nb_events: int | None = None
    delayed_entry: bool = True
    n_clusters: int | None = None
    deviations: list[str] | None = None
    trend: str | None = None
    ends: str | None = None
    transform: str | None = None
    correlated: bool | None = None
    association: str | dict[str, list[str] | None] | None = None
    baseline_hazard: str | None = None
    hazard_time: str | None = None
    treatment: str | None = None
    control: str | None = None
    symptomatic: bool | None = None
    pooled: bool | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "ModelSettings":
        refuse_unknown(given, (field.name for field in fields(cls)))
        return cls(**given)

    def __post_init__(self) -> None:
        ranges = {
            "dimension": (1, 10**6),
            "source_dimension": (0, MOST_SOURCES),
            "nb_events": (0, 8),
            "n_clusters": (1, MOST_CLUSTERS),
        }
        for name, (low, high) in ranges.items():
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(name, getattr(self, name), low, high))
        for name in ("delayed_entry", "correlated", "symptomatic", "pooled"):
            if (flag := getattr(self, name)) is not None or name == "delayed_entry":
                if flag not in (True, False):
                    raise InputError(f"{name} must be true or false, not {flag!r}.")
                setattr(self, name, bool(flag))
        for name in ("name", "treatment", "control"):
            if (label := getattr(self, name)) is not None:
                setattr(self, name, f"{label:g}" if isinstance(label, float) else str(label))
        for name, choices in CHOICES.items():
            if getattr(self, name) is not None:
                refuse_unknown([getattr(self, name)], choices, name)
        if self.deviations is not None:
            refuse_unknown(kinds := _names(self.deviations, "deviations"), DEVIATIONS, "kind of deviation")
            self.deviations = [kind for kind in DEVIATIONS if kind in kinds]
        if self.association is not None and self.association != LATENT:
            self.association = _association(self.association)
        if isinstance(self.obs_models, Mapping):
            self.obs_models = {str(outcome): _law(law) for outcome, law in self.obs_models.items()}
        elif self.obs_models is not None:
            self.obs_models = _law(self.obs_models)
        if isinstance(self.covariates, Mapping):
            refuse_unknown(self.covariates, COVARIATE_TARGETS, "target of covariates")
            self.covariates = {target: _names(names) for target, names in self.covariates.items()}
        elif self.covariates is not None:
            self.covariates = _names(self.covariates)


@dataclass
class FitSettings:
    """See `ProgressionModel.fit`."""

    seed: int | None = 0
    n_iter: int | None = None
    n_burn_in_iter: int | None = None
    device: str | torch.device = "cpu"
    progress_bar: bool = True
    checkpoint: str | Path | None = None
    start: Any = None

    @classmethod
    def of(cls, algorithm: str, given: Mapping[str, Any]) -> "FitSettings":
        refuse_unknown([algorithm], ["mcmc_saem"], "algorithm")
        renamed = {LEASPY_SPELLINGS.get(name, name): value for name, value in given.items()}
        if len(renamed) < len(given):
            raise InputError("nb_iter and nb_burnin are other spellings of n_iter and n_burn_in_iter: give each once.")
        refuse_unknown(renamed, (field.name for field in fields(cls)))
        return cls(**renamed)

    def __post_init__(self) -> None:
        self.seed = 0 if self.seed is None else whole_number("seed", self.seed, 0, 2**63 - 1)
        if self.n_iter is not None:
            self.n_iter = whole_number("n_iter", self.n_iter, 1, MOST_ITERATIONS)
        if self.n_burn_in_iter is not None:
            self.n_burn_in_iter = whole_number("n_burn_in_iter", self.n_burn_in_iter, 0, self.n_iter or MOST_ITERATIONS)


def _law(name: Any) -> str:
    spelled = str(name).replace("_", "-")
    refuse_unknown([spelled], LAWS, "noise law")
    return spelled


def _association(given: Any) -> str | dict[str, list[str] | None]:
    """One kind, or {kind: its outcomes, or None for all}."""
    if isinstance(given, str):
        refuse_unknown([given], [LATENT, *ASSOCIATIONS], "association")
        return given
    chosen = given if isinstance(given, Mapping) else dict.fromkeys(_names(given, "association"))
    refuse_unknown(chosen, ASSOCIATIONS, "association")
    return {
        kind: None if chosen[kind] is None else _names(chosen[kind], "association")
        for kind in ASSOCIATIONS
        if kind in chosen
    }


def _names(names: Any, setting: str = "covariates") -> list[str]:
    if names is not None and not isinstance(names, Iterable):
        raise InputError(f"{setting} must be a list of names, not {names!r}.")
    return [names] if isinstance(names, str) else list(dict.fromkeys(map(str, [] if names is None else names)))
