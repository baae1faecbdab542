"""What a fit found, as a value."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from leaspy_lib.estimation.space import Space
from leaspy_lib.models import summary
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.parameters import arrays, checked, values_of
from leaspy_lib.models.training import Training
from leaspy_lib.models.uncertainty import COLUMNS, Uncertainty
from leaspy_lib.parts.joint_density import JointDensity
from leaspy_lib.parts.parameter import Values

SMALL_MOVE, LARGE_MOVE = 1e-5, 0.5  # in standard errors
PLAUSIBLE_PAIRS = 4


@dataclass(frozen=True)
class Record:
    """What a `Training` leaves once its cohort is gone. It is empty for parameters that were given."""

    uncertainty: Uncertainty | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    traces: pd.DataFrame = field(default_factory=lambda: pd.DataFrame({"log_likelihood": []}).rename_axis("iteration"))
    n_subjects: int = 0


@dataclass(frozen=True, eq=False)
class Result:
    blueprint: Blueprint
    parameters: dict[str, np.ndarray]
    record: Training | Record = field(default_factory=Record)
    _densities: dict[torch.device, JointDensity] = field(default_factory=dict, init=False)

    @cached_property
    def values(self) -> Values:
        return self.blueprint.structure.adopt(values_of(self.blueprint, self.parameters))

    @torch.inference_mode(False)
    def density(self, device: torch.device) -> JointDensity:
        if device not in self._densities:
            self._densities[device] = self.blueprint.structure.density(
                {name: each.to(device) for name, each in self.values.items()}
            )
        return self._densities[device]

    @cached_property
    def nearby(self) -> Values | None:
        """For the delta method: the values, and then runs that are each `SMALL_MOVE` of a standard error away, along
        independent directions. None if the covariance is not known."""
        if not (self.record.uncertainty and (directions := self.record.uncertainty.directions)):
            return None
        moved = {
            name: np.concatenate([each[None], each + SMALL_MOVE * directions[name]])
            for name, each in self.parameters.items()
        }
        return self.blueprint.structure.adopt(values_of(self.blueprint, moved, len(next(iter(moved.values())))))

    @cached_property
    def plausible(self) -> list[tuple["Result", "Result"]]:
        """Pairs that lie `LARGE_MOVE` of a standard error to either side, along every direction with a random sign."""
        if self.nearby is None:
            return []
        space = Space(self.blueprint.structure, torch.device("cpu"))
        thetas = space.theta(self.nearby, eased=False)
        signs = torch.from_numpy(np.random.default_rng(0).choice([-1.0, 1.0], (PLAUSIBLE_PAIRS, len(thetas) - 1)))
        moves = signs @ (thetas[1:] - thetas[0]).nan_to_num(0, 0, 0) * (LARGE_MOVE / SMALL_MOVE)

        def at(theta: torch.Tensor) -> Result:
            values = space.values(theta[None].clamp(*space.bounds * space.steps))
            return Result(self.blueprint, arrays(self.blueprint, space.structure.report(values)))

        return [(at(thetas[0] + move), at(thetas[0] - move)) for move in moves]

    def canonical(self) -> Self:
        """The same law of the data, with effects centred and sources rotated as a fit reports them."""
        structure = self.blueprint.structure
        return type(self)(
            self.blueprint,
            arrays(self.blueprint, structure.report(structure.canonical(structure.centred(self.values)))),
        )

    def estimates(self) -> pd.Series:
        table = summary.estimates(self.blueprint, values_of(self.blueprint, self.parameters))
        return table.iloc[0].rename("estimate").rename_axis("parameter")

    def summary(self) -> pd.DataFrame:
        estimates, uncertainty = self.estimates(), self.record.uncertainty
        errors = (
            np.full((len(estimates), 3), np.nan) if uncertainty is None else uncertainty.table.reindex(estimates.index)
        )
        table = pd.DataFrame(np.column_stack([estimates, errors]), estimates.index, ["estimate", *COLUMNS])
        if (lacking := table["std_error"].isna()).any():
            table["note"] = np.where(lacking, "not fitted here" if uncertainty is None else "not identified", "")
        arms = tuple(f"[{term}]" for each in self.blueprint.covariates if each.like_an_arm for term in each.terms)
        if arms and (misleading := table.index.str.endswith(arms) & ~lacking).any():
            table["note"] = np.where(misleading, "not a treatment effect", table.get("note", ""))
        return table

    def to_json(self) -> dict[str, Any]:
        errors, directions = self.record.uncertainty or (None, {})
        return {
            "blueprint": self.blueprint.to_json(),
            "parameters": {name: value.tolist() for name, value in self.parameters.items()},
            "uncertainty": None
            if errors is None
            else {
                label: None if np.isnan(row[0]) else row.tolist()
                for label, row in zip(errors.index, errors.to_numpy(), strict=True)
            },
            "directions": {name: each.tolist() for name, each in directions.items()},
            "n_subjects": self.record.n_subjects,
            "fit_metrics": self.record.metrics,
            "traces": self.record.traces.replace([np.inf, -np.inf], np.nan).dropna().reset_index().to_dict("list"),
        }

    @classmethod
    def from_json(cls, blueprint: Blueprint, stored: dict[str, Any]) -> Self:
        result, uncertainty = cls(blueprint, checked(blueprint, stored["parameters"])), None
        if stored["uncertainty"] is not None:
            labels = result.estimates().index
            rows = [stored["uncertainty"][label] or [np.nan] * 3 for label in labels]
            uncertainty = Uncertainty(
                pd.DataFrame(np.array(rows, dtype=float), labels, COLUMNS), _directions(stored, result.parameters)
            )
        metrics = {str(name): value + 0 for name, value in stored["fit_metrics"].items()}
        traces = pd.DataFrame(stored["traces"], dtype=float).astype({"iteration": int}).set_index("iteration")
        return replace(result, record=Record(uncertainty, metrics, traces, int(stored["n_subjects"])))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy sent to another process carries the results of the fit, and not its cohort."""
        record = Record(self.record.uncertainty, self.record.metrics, self.record.traces, self.record.n_subjects)
        return type(self), (self.blueprint, self.parameters, record)


def _directions(stored: dict[str, Any], parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if not (listed := stored["directions"]):
        return {}
    count = max(map(len, listed.values()))
    directions = {
        name: np.array(listed[name], dtype=float).reshape(count, *each.shape) for name, each in parameters.items()
    }
    if not all((np.abs(each) < 1e30).all() for each in directions.values()):
        raise ValueError("The covariance is not finite.")
    return directions
