"""Which parts a model has, and so which parameters, before any value is known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from leaspy_lib.parts import line_kernel
from leaspy_lib.parts.chain import Chain, Measurements
from leaspy_lib.parts.curves.line import Line
from leaspy_lib.parts.effects import kernel as effects_kernel
from leaspy_lib.parts.effects.density import Effects
from leaspy_lib.parts.effects.law import EffectsLaw
from leaspy_lib.parts.hazards.hazard import Events, Hazard
from leaspy_lib.parts.hazards.kernel import WeibullEvents
from leaspy_lib.parts.hazards.latent import LatentWeibull
from leaspy_lib.parts.joint_density import JointDensity
from leaspy_lib.parts.packing import Packing
from leaspy_lib.parts.parameter import CLUSTER, SOURCE, Axis, Parameter, Values
from leaspy_lib.parts.part import Glance, Part


@dataclass(frozen=True, eq=False)
class Structure:
    outcomes: Axis
    spreads: np.ndarray  # (K,) of the outcomes' values; 1 for those with levels
    chains: tuple[Chain, ...]
    effects: EffectsLaw
    hazard: Hazard | None
    in_intervals: bool  # whether some events are known only to lie in an interval
    time_scale: float
    simpler: "Structure | None"  # the model whose fit a fit of this one starts from

    @cached_property
    def parts(self) -> list[Part]:
        each = [self.effects, *(part for chain in self.chains for part in chain.parts), self.hazard]
        return list({id(part): part for part in each if part is not None}.values())

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return self._declared("parameters")

    @cached_property
    def reported(self) -> dict[str, Parameter]:
        return self._declared("reported")

    @cached_property
    def line(self) -> Line | None:
        return self.chains[0].find(Line)

    @property
    def n_effects(self) -> int:
        return self.effects.size

    @cached_property
    def n_parameters(self) -> int:
        """The free numbers, less the directions that change nothing."""
        free = sum(np.count_nonzero(np.unique(each.numbering())) for each in self.parameters.values())
        values = self.first_values()
        return int(free - sum(moves.shape[1] for part in self.parts for _, moves in part.idle(values)))

    @cached_property
    def is_rich(self) -> bool:
        """Whether it has parts beyond Leaspy's, whose derivatives come from autograd."""
        tuned_events = self.hazard is None or self.packings[-1].rows is not None
        return not (all(map(line_kernel.suits, self.chains)) and effects_kernel.suits(self.effects) and tuned_events)

    @property
    def patience(self) -> int:
        """How many times longer than usual a fit must be watched. Uncertain memberships make it creep along ridges."""
        return 3 if self.effects.n_clusters > 1 else 1

    def first_values(self, runs: int = 1) -> Values:
        return {name: each.first_value.expand(runs, -1, -1) for name, each in self.parameters.items()}

    def guessed(self, values: Values, glance: Glance, wanted: Callable[[Part], bool]) -> Values:
        """With the guesses of the `wanted` parts. A part of a chain speaks for that chain's outcomes alone."""
        values = {name: value.clone() for name, value in values.items()}
        owners = [(chain.outcomes, part) for chain in self.chains for part in chain.parts]
        for rows, part in [*owners, *([(slice(None), self.hazard)] if self.hazard else [])]:
            for name, guess in part.guess(values, glance).items() if wanted(part) else ():
                values[name][:, rows] = guess[:, rows]
        return values

    def density(self, values: Values) -> JointDensity:
        cells = {name: value[..., None, None] for name, value in values.items()}
        *of_chains, of_effects, of_events = self.packings
        measurements = tuple(
            kind(packing.select(cells), packing, chain)
            for chain, packing, kind in zip(self.chains, of_chains, self._kinds_of_measurements, strict=True)
        )
        law = effects_kernel.IndependentEffects if effects_kernel.suits(self.effects) else Effects
        events = None
        if self.hazard:
            events = (WeibullEvents if of_events.rows else Events)(of_events.select(cells), of_events, self.hazard)  # type: ignore[arg-type]
        return JointDensity(measurements, law(of_effects.select(cells), of_effects, self.effects), events)

    @cached_property
    def packings(self) -> list[Packing]:
        """For each chain, the effects and the events."""
        hazard = self.hazard
        by_cause = isinstance(hazard, LatentWeibull) and hazard.uses == hazard.names and not self.in_intervals
        return [
            *(self._packing(chain.names, chain.outcomes) for chain in self.chains),
            self._packing(self.effects.names, None),
            self._packing(hazard.uses if hazard else [], slice(0, hazard.causes.size) if hazard and by_cause else None),
        ]

    def report(self, values: Values) -> Values:
        """What users see."""
        converted = values | {name: value for part in self.parts for name, value in part.report(values).items()}
        return {name: converted[name] for name in self.reported}

    def adopt(self, reported: Values) -> Values:
        """The inverse of `report`."""
        runs = max(map(len, reported.values()))
        values = {name: each.neutral.expand(runs, -1, -1) for name, each in self.parameters.items()} | reported
        for part in self.parts:
            values |= part.adopt(values)
        return {name: values[name] for name in self.parameters}

    def canonical(self, values: Values) -> Values:
        """The same model with its sources on their principal axes, and its clusters in order."""
        values = dict(values)
        if self.line and self.effects.sources.size:
            rotation = self.line.principal_axes(values)
            for name, each in self.parameters.items():
                if each.columns.kind == SOURCE:
                    values[name] = values[name] @ rotation
                if each.rows.kind == SOURCE:
                    values[name] = rotation.mT @ values[name]
        if self.effects.n_clusters > 1:
            order = self.effects.cluster_order(values)[..., None]
            values |= {
                name: values[name].take_along_dim(order, 1)
                for name, each in self.parameters.items()
                if each.rows.kind == CLUSTER
            }
            values |= self.effects.reordered(values)
        return values

    def centred(self, values: Values) -> Values:
        """The same model with ξ and the sources averaging zero, as every fit has them."""
        if not self.line:
            return values
        averages = self.effects.averages(values)
        xi, sources = averages["xi_mean"], averages.get("sources_mean", torch.zeros_like(values["loadings"][:, :1]))
        changes = [self.effects.centred(values), *(part.recentred(values, xi, sources) for part in self.parts)]
        return values | {name: value for change in changes for name, value in change.items()}

    @cached_property
    def _kinds_of_measurements(self) -> list[type[Measurements]]:
        return [line_kernel.LineMeasurements if line_kernel.suits(chain) else Measurements for chain in self.chains]

    def _packing(self, names: list[str], rows: slice | None) -> Packing:
        return Packing([self.parameters[name] for name in names], rows)

    def _declared(self, which: str) -> dict[str, Parameter]:
        declared = {each.name: each for each in getattr(self.effects, which)()}
        for chain in self.chains:
            for each in (each for part in chain.parts for each in getattr(part, which)()):
                placed = each.of_outcomes(self.outcomes, chain.outcomes, self.spreads[chain.outcomes, None])
                declared[each.name] = declared[each.name].merged(placed) if each.name in declared else placed
        return declared | {each.name: each for each in (getattr(self.hazard, which)() if self.hazard else ())}
