"""The way from a subject's effects to the measurements of some outcomes, and its factor of the joint density."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Block, Panel
from leaspy_lib.parts.clock import When
from leaspy_lib.parts.curves.treatment import Treatment
from leaspy_lib.parts.factor import Factor, Terms
from leaspy_lib.parts.noise import Additive, Noise
from leaspy_lib.parts.noise.deviations import Deviations
from leaspy_lib.parts.noise.kalman import Filter, Visit
from leaspy_lib.parts.noise.transform import Transform
from leaspy_lib.parts.parameter import Values
from leaspy_lib.parts.part import Part, Stage

Kind = TypeVar("Kind", bound=Part)


@dataclass(frozen=True, eq=False)
class Chain:
    """h(value) = signal + deviations + noise, for outcomes that have the same parts."""

    outcomes: slice
    stages: tuple[Stage, ...]
    law: Noise
    transform: Transform | None = None
    deviations: Deviations | None = None

    @cached_property
    def parts(self) -> list[Part]:
        return [part for part in (*self.stages, self.transform, self.deviations, self.law) if part is not None]

    @cached_property
    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.names]

    def find(self, kind: type[Kind]) -> Kind | None:
        return next((part for part in self.parts if isinstance(part, kind)), None)

    def timed(self, values: Values, when: When) -> When:
        treatment = self.find(Treatment)
        return treatment.timed(values, when) if treatment else when

    def signal(self, values: Values, z: Tensor, when: When) -> Tensor:
        signal, when = z.new_zeros(()), self.timed(values, when)
        for stage in self.stages:
            signal = stage.apply(signal, values, z, when)
        return signal

    def filter(self, values: Values) -> Filter:
        assert self.deviations and isinstance(self.law, Additive)
        return Filter(self.deviations, self.law, values)

    def visits(self, values: Values, z: Tensor, panel: Panel) -> list[Visit]:
        """The filter's steps through a panel."""
        cells = panel.cells(self.outcomes)
        residuals = self.transformed(values, cells.values)[0] - self.signal(values, z, panel.when)
        return self.filter(values).forward(residuals, cells, panel.when)

    def transformed(self, values: Values, measured: Tensor) -> tuple[Tensor, Tensor | None]:
        """h and h′."""
        return self.transform.forward(values, measured) if self.transform else (measured, None)

    def trajectory(self, values: Values, signal: Tensor) -> Tensor:
        """On the model's scale, from the signal with any deviations in it."""
        return self.restored(values, self.law.mean(signal, values))

    def threshold(self, values: Values, value: float) -> Tensor:
        """The signal (R, K, 1, 1, 1) at which a trajectory reaches `value`, and a level is as likely as not."""
        zeros = torch.zeros_like(values[self.names[0]])
        return self.transformed(values, (zeros + self.law.threshold(value, values))[0])[0].view_as(zeros)

    def restored(self, values: Values, transformed: Tensor) -> Tensor:
        return self.transform.inverse(values, transformed) if self.transform else transformed

    def terms(self, values: Values, z: Tensor, panel: Panel) -> Terms:
        cells, own = panel.cells(self.outcomes), self.law.own(values)
        signal, (value, slope) = self.signal(values, z, panel.when), self.transformed(values, cells.values)
        if self.deviations:
            kalman, residuals = self.filter(values), value - signal
            visits = kalman.exact_visits(residuals, cells.exact, panel.when)
            density = _by_visit([visit.news.log_density for visit in visits])
        else:
            density = self.law.observed_density(value, signal, cells, own)
        stretch = [] if slope is None else [slope.log() * cells.exact]

        def rows() -> Tensor:
            if self.deviations:  # as if each visit's gap were noise
                gap, spread = _by_visit([visit.gap for visit in visits]), _by_visit([visit.spread for visit in visits])
                total = {"noise_std": (spread + own["noise_std"].square()).sqrt()}
                each = self.law.observed_rows(gap, gap.new_zeros(()), cells, own | total)
            else:
                each = self.law.observed_rows(value, signal, cells, own)
            return _by_visit([row for row in (*each, *stretch) if row.shape[-2] > 1] or each[:1])

        total = sum((each.sum(2) for each in stretch), density.sum(2))
        if self.deviations and cells.censored:
            residuals = residuals.expand(-1, -1, -1, total.shape[2], -1)
            total = total + kalman.log_tails(residuals, cells, panel.when)
        return Terms(total.expand(-1, -1, z.shape[2], -1), rows)


@dataclass(frozen=True, eq=False)
class Measurements(Factor):
    """The only factor that touches visits."""

    chain: Chain

    def terms(self, z: Tensor, block: Block) -> list[Terms]:
        sizes = [panel.subjects.stop - panel.subjects.start for panel in block.panels]
        pieces = {name: by_panel(value.to(z.dtype), sizes) for name, value in self.values.items()}
        return [
            self.chain.terms({name: each[number] for name, each in pieces.items()}, effects, panel)
            for number, (effects, panel) in enumerate(zip(by_panel(z, sizes), block.panels, strict=True))
        ]


def by_panel(tensor: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    """Split along the subjects, if it has that axis."""
    return tensor.split(sizes, -1) if len(sizes) > 1 and tensor.shape[-1] > 1 else (tensor,) * len(sizes)


def _by_visit(cells: list[Tensor]) -> Tensor:
    """Joined along the visits. The first may not yet depend on the draw."""
    return torch.cat(torch.broadcast_tensors(*cells), 2)
