"""Hand-written derivatives for measurements around Leaspy's plain curves."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.parts.blocks import Block, Cells
from leaspy_lib.parts.chain import Chain, Measurements
from leaspy_lib.parts.clock import STAGE, XI
from leaspy_lib.parts.curves.line import Line
from leaspy_lib.parts.factor import Curvature, Score, combine, joined
from leaspy_lib.parts.noise.law import VISITS, Tuned, on_visits
from leaspy_lib.parts.parameter import Values


def suits(chain: Chain) -> bool:
    """Whether the chain is a line, a curve without parameters, and a law with a kernel."""
    line = chain.find(Line)
    return line is not None and isinstance(chain.law, Tuned) and chain.names == line.names + chain.law.names


@dataclass(frozen=True, eq=False)
class LineMeasurements(Measurements):
    """A subject's link is η_k = level_k + slope_k e^ξ (t − anchor), with level = a u + Λ·s + b and slope = a.

    So every derivative follows by the chain rule from two sums over visits, those in the level and in the slope. A
    change of ξ counts as one of the slope by a.
    """

    def is_tuned(self, block: Block) -> bool:
        return self._law.takes_censored or all(
            panel.cells(self.chain.outcomes).beyond is None for panel in block.panels
        )

    def log_density(self, z: Tensor, block: Block) -> Tensor:
        if z.requires_grad or not self.is_tuned(block):
            return super().log_density(z, block)
        panels = [
            self._law.evaluate(self._line.curve, link, cells, self.values, False)[0]
            for _, link, cells in self._links(z, block)
        ]
        return joined([each.sum((1, 2)) for each in panels]).to(z.dtype)

    def score(self, z: Tensor, block: Block) -> Score:
        if not self.is_tuned(block):
            return super().score(z, block)
        sums = []
        for elapsed, link, cells in self._links(z, block):
            log_density, by_link, *by_noise = self._law.evaluate(self._line.curve, link, cells, self.values, True)
            sums.append((log_density.sum((1, 2)), on_visits(by_link), on_visits(by_link.mul_(elapsed)), *by_noise))
        log_density, by_level, by_slope, *by_noise = _of_block(sums, z)
        by_slope *= z[:, XI, None, None].exp()
        by_name = self._in_line(by_level, by_slope, z) | dict(zip(self.chain.law.names, by_noise, strict=True))
        return Score(log_density, self._in_effects(by_level[:, :, 0], by_slope[:, :, 0], z), by_name)

    def curvature(self, z: Tensor, block: Block, with_table: bool) -> Curvature:
        """Each outcome has a 2 × 2 curvature in its level and slope. The chain rule is applied to both its sides."""
        if not self.is_tuned(block):
            return super().curvature(z, block, with_table)
        sums, noise_sums, noise_own = [], [], []
        for elapsed, link, cells in self._links(z, block):
            by_link, weight, cross, of_law = self._law.information(self._line.curve, link, cells, self.values)
            timed = weight * elapsed
            sums.append([each.sum(VISITS) for each in (by_link, by_link * elapsed, weight, timed, timed * elapsed)])
            noise_own.append(of_law)
            if with_table and cross is not None:
                noise_sums.append([cross.sum(VISITS), (cross * elapsed).sum(VISITS)])
        by_level, by_slope, level_level, level_slope, slope_slope = _of_block(sums, z)
        speed = z[:, XI, None].exp()
        level_slope, slope_slope = level_slope * speed, slope_slope * speed.square()

        on_level, on_slope = self._moved_by_effects(z.shape[1])
        level_effect = torch.addcmul(level_level * on_level, level_slope, on_slope)  # (R, K, D, N)
        slope_effect = torch.addcmul(level_slope * on_level, slope_slope, on_slope)
        both = self._in_effects(
            torch.cat([by_level, level_effect], 2), torch.cat([by_slope * speed, slope_effect], 2), z
        )
        gradient, precision = both[:, :, 0], both[:, :, 1:]
        if not with_table:
            return Curvature(gradient, precision)

        # The law's columns, against the level and against the slope: (R, K, Q, N).
        unrelated = z.new_zeros(*noise_own[0].shape[:3], z.shape[-1])
        level_noise, slope_noise = _of_block(noise_sums, z) or (unrelated, unrelated)
        slope_noise = slope_noise * speed
        noise_effect = torch.addcmul(
            level_noise[:, :, :, None] * on_level[:, :, None], slope_noise[:, :, :, None], on_slope[:, :, None]
        )
        cross = torch.cat(
            [*self._in_line(level_effect[:, :, None], slope_effect[:, :, None], z).values(), noise_effect], 2
        )

        def own() -> Tensor:
            level_table, slope_table = (
                torch.cat([*self._in_line(level[:, :, None], slope[:, :, None], z).values(), noise[:, :, :, None]], 2)
                for level, slope, noise in (
                    (level_level, level_slope, level_noise),
                    (level_slope, slope_slope, slope_noise),
                )
            )
            by_line = self._in_line(level_table.transpose(2, 3), slope_table.transpose(2, 3), z)
            line_rows = torch.cat([each.sum(-1) for each in by_line.values()], 2)
            noise_rows = torch.cat(
                [line_rows[..., line_rows.shape[2] :].mT, torch.stack(noise_own).sum(0).to(z.dtype)], 3
            )
            return torch.cat([line_rows, noise_rows], 2)

        return Curvature(gradient, precision, cross, own)

    def _links(self, z: Tensor, block: Block) -> Iterator[tuple[Tensor, Tensor, Cells]]:
        """For each panel: the visit times, and the links and measurements of its cells."""
        weights = self._on_level.to(z.dtype)
        level = combine(weights, z[:, STAGE : STAGE + weights.shape[2]])[:, :, None].add_(
            self.values["offset"].to(z.dtype)
        )
        slope = weights[..., :1, None, None] * z[:, XI, None, None].exp()
        level, slope = level.to(block.dtype), slope.to(block.dtype)
        for panel in block.panels:
            elapsed = panel.when.elapsed
            link = torch.addcmul(level[..., panel.subjects], slope[..., panel.subjects], elapsed)
            yield elapsed, link, panel.cells(self.chain.outcomes)

    def _in_line(self, level: Tensor, slope: Tensor, z: Tensor) -> Values:
        """From derivatives (R, K, 1, ·, N) in the level and slope to those in the line's parameters, in their order."""
        rate = torch.addcmul(slope, level, z[:, STAGE, None, None])
        return {"rate": rate, "loadings": level * z[:, None, self._line.source_rows], "offset": level}

    def _in_effects(self, level: Tensor, slope: Tensor, z: Tensor) -> Tensor:
        """From derivatives (R, K, ·, N) in the level and slope to those in the effects, (R, D, ·, N)."""
        weights = self._on_level.mT.to(level.dtype)
        by_effect = torch.cat([combine(weights[:, :1], slope), combine(weights, level)], 1)
        others = z.shape[1] - by_effect.shape[1]
        return pad(by_effect, (0, 0, 0, 0, 0, others)) if others else by_effect

    def _moved_by_effects(self, n_effects: int) -> tuple[Tensor, Tensor]:
        """How each effect moves an outcome's level, and its slope: (R, K, D, 1)."""
        others = n_effects - 1 - self._on_level.shape[2]
        return pad(self._on_level, (1, others))[..., None], pad(self._on_level[..., :1], (0, n_effects - 1))[..., None]

    @cached_property
    def _on_level(self) -> Tensor:
        """(a, Λ), which multiply (u, s): (R, K, 1 + S)."""
        return torch.cat([self.values["rate"], self.values["loadings"]], 2)[..., 0, 0]

    @property
    def _line(self) -> Line:
        return self.chain.stages[0]  # type: ignore[return-value]

    @property
    def _law(self) -> Tuned:
        return self.chain.law  # type: ignore[return-value]


def _of_block(panels: list, like: Tensor) -> list[Tensor]:
    """Each of the panels' sums, for the whole block."""
    return [joined(each).to(like.dtype) for each in zip(*panels, strict=True)]
