"""The parameters of the random effects' law."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.parts.clock import TAU, XI
from leaspy_lib.parts.constraints import POSITIVE, SHARES
from leaspy_lib.parts.parameter import CLUSTER, Axis, Design, Parameter, Shown, Values
from leaspy_lib.parts.part import Part


@dataclass(frozen=True, eq=False)
class EffectsLaw(Part):
    """Normal effects in one or more clusters, whose means are linear in the covariates.

    The effects are ξ and τ if the model is `clocked`, then the sources, and then any personal levels and slopes that
    are sampled. The last two kinds have unit variance. One cluster label holds for all of a subject's effects.
    """

    clocked: bool
    sources: Axis
    personal: Axis
    n_clusters: int
    design: Design
    correlated: bool  # whether ξ is regressed on τ and the sources
    time_scale: float  # the spread of ages, so that nothing depends on the unit of time

    @cached_property
    def effect_names(self) -> list[str]:
        sources = (f"sources_{label}" for label in self.sources.labels)
        return [*["xi", "tau"] * self.clocked, *sources, *self.personal.labels]

    @property
    def size(self) -> int:
        return len(self.effect_names)

    @property
    def source_rows(self) -> slice:
        return slice(2 * self.clocked, 2 * self.clocked + self.sources.size)

    @cached_property
    def slope_rows(self) -> dict[str, slice]:
        """The effects whose means each of the covariates' parameters shifts."""
        rows = {
            "xi_effects": slice(XI, XI + 1),
            "tau_effects": slice(TAU, TAU + 1),
            "sources_effects": self.source_rows,
        }
        return {name: each for name, each in rows.items() if name in self.names}

    @property
    def clusters(self) -> Axis:
        return Axis.of(CLUSTER, range(self.n_clusters) if self.n_clusters > 1 else [""])

    @property
    def shifted(self) -> str:
        """The means of those effects of unit variance that differ between clusters."""
        return "sources_mean" if self.clocked else "personal_mean"

    def parameters(self) -> list[Parameter]:
        clusters, design, years, mixed = self.clusters, self.design, self.time_scale, self.n_clusters > 1
        declared = []
        if self.clocked:
            declared += [
                Parameter("tau_mean", "Mean reference age", rows=clusters, step=years),
                Parameter("tau_std", "Spread of reference ages", POSITIVE, rows=clusters),
                Parameter("xi_std", "Spread of log speeds", POSITIVE, 0.5, rows=clusters),
                Parameter("xi_mean", "Mean log speed of the cluster", rows=clusters, free=mixed, absent="inside"),
            ]
        if mixed or not self.clocked:
            what, columns = (
                ("a source", self.sources) if self.clocked else ("a personal effect, in spreads,", self.personal)
            )
            meaning, shape = f"Mean of {what} in a cluster", {"rows": clusters, "columns": columns}
            declared += [Parameter(self.shifted, meaning, free=mixed, absent="inside", transposed=True, **shape)]  # type: ignore[arg-type]
        if mixed:
            others = np.arange(self.n_clusters)[:, None] > 0
            declared += [
                Parameter("probs", "Share of the cluster", SHARES, rows=clusters, free=others, absent="open"),
                *design.slopes(
                    "cluster",
                    "Factor on the odds of a cluster against the first, per unit of the covariate",
                    rows=clusters,
                    free=others & design.on("cluster"),
                    shown=Shown("odds_ratio", torch.exp),
                ),
            ]
        if self.correlated:
            declared += [
                Parameter(
                    "xi_on_tau", "Added log speed, per unit of later reference age", step=0.5 / years, absent="inside"
                ),
                Parameter(
                    "xi_on_sources",
                    "Added log speed, per unit of a source",
                    rows=self.sources,
                    step=0.5,
                    absent="inside",
                ),
            ]
        per_unit = "per unit of the covariate"
        return [
            *declared,
            *design.slopes("tau", f"How much earlier, {per_unit}", years, shown=Shown("years_earlier", torch.neg)),
            *design.slopes("xi", f"Factor on speed, {per_unit}", shown=Shown("times_faster", torch.exp)),
            *design.slopes("sources", f"Shift of a source, {per_unit}", rows=self.sources, shown=Shown("source_shift")),
        ]

    def reported(self) -> list[Parameter]:
        """Every share has an interval, though the first follows from the others."""
        if self.n_clusters == 1:
            return [each for each in self.parameters() if each.name != self.shifted]
        return [replace(each, free=True) if each.name == "probs" else each for each in self.parameters()]

    def averages(self, values: Values) -> Values:
        """The mean over clusters (R, 1, columns) of each effect that a fit centres."""
        weights = values["probs"] / values["probs"].sum(1, keepdim=True) if self.n_clusters > 1 else 1
        return {name: (values[name] * weights).sum(1, keepdim=True) for name in self._centred}

    def centred(self, values: Values) -> Values:
        return {name: values[name] - average for name, average in self.averages(values).items()}

    def constrained(self, values: Values) -> Values:
        return self.centred(values) if self.n_clusters > 1 else {}

    def idle(self, values: Values) -> list[tuple[str, Tensor]]:
        """Shifting an effect's mean in every cluster alike."""
        moves = []
        for name in self._centred if self.n_clusters > 1 else ():
            runs, clusters, columns = values[name].shape
            unit = torch.eye(columns, dtype=values[name].dtype, device=values[name].device)
            moves.append((name, unit[:, None].expand(runs, -1, clusters, -1)))
        return moves

    def reordered(self, values: Values) -> Values:
        """Once the clusters have a new order, odds count against the new first one."""
        return {name: values[name] - values[name][:, :1] for name in ("cluster_effects",) if name in values}

    def cluster_order(self, values: Values) -> Tensor:
        """(R, C): by reference age, or else by the first personal effect."""
        return values["tau_mean" if self.clocked else self.shifted][..., 0].argsort(1)

    @property
    def _centred(self) -> list[str]:
        return [name for name in ("xi_mean", self.shifted) if name in self.names]
