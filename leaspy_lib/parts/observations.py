"""The measurements of the outcomes that share a noise law: the only part that touches visits."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.noise import VISITS, Noise
from leaspy_lib.parts.part import Curvature, Part, Score, combine


@dataclass(frozen=True)
class Observations(Part):
    """η_k(t) = a_k (u + e^ξ (t − anchor)) + Λ_k·s + b_k, and the noise around it.

    A row of the table is (a_k, Λ_k, b_k, then the noise law's parameters). A subject's line is a level at the
    anchor and a slope, so every derivative follows from a few sums over visits.
    """

    noise: Noise
    outcomes: slice

    def log_density(self, z: Tensor, block: Block) -> Tensor:
        table = self.table[..., z.shape[1] :]
        panels = [self.noise.evaluate(*cells, table, False)[0].sum(1) for _, cells in self._panels(z, block)]
        return torch.cat(panels, -1).to(z.dtype)

    def score(self, z: Tensor, block: Block) -> Score:
        size, sums = z.shape[1], []
        for elapsed, cells in self._panels(z, block):
            log_density, by_link, by_noise = self.noise.evaluate(*cells, self.table[..., size:], True)
            sums.append((log_density.sum(1), by_noise, by_link.sum(VISITS), by_link.mul_(elapsed).sum(VISITS)))
        log_density, by_noise, by_level, by_slope = _joined(sums, z)
        by_slope *= z[:, :1].exp()
        by_table = z.new_empty(*self.table.shape, *z.shape[2:])
        torch.mul(by_level[:, :, None], z[:, None, 1:], out=by_table[:, :, : size - 1])
        by_table[:, :, 0] += by_slope
        by_table[:, :, size - 1] = by_level
        by_table[:, :, size:] = by_noise
        return Score(log_density, self._by_effect(by_level, by_slope, size), by_table)

    def curvature(self, z: Tensor, block: Block, with_table: bool) -> Curvature:
        size, sums, noise_sums, noise_own = z.shape[1], [], [], []
        for elapsed, cells in self._panels(z, block):
            by_link, weight, cross, own = self.noise.information(*cells, self.table[..., size:])
            timed = weight * elapsed
            sums.append([each.sum(VISITS) for each in (by_link, by_link * elapsed, weight, timed, timed * elapsed)])
            noise_own.append(own)
            if cross is not None:
                noise_sums.append([cross.sum(VISITS), (cross * elapsed).sum(VISITS)])
        by_level, by_slope, level_level, level_slope, slope_slope = _joined(sums, z)
        speed = z[:, :1].exp()
        level_slope, slope_slope = level_slope * speed, slope_slope * speed.square()

        # How each effect moves an outcome's level, and its slope in units of e^ξ: (R, K, D).
        on_level = pad(self.table[..., : size - 1], (1, 0))
        on_slope = pad(self.table[..., :1], (0, size - 1))
        level_effect = torch.addcmul(level_level * on_level[..., None], level_slope, on_slope[..., None])
        slope_effect = torch.addcmul(level_slope * on_level[..., None], slope_slope, on_slope[..., None])
        precision = combine(on_level.mT, level_effect) + combine(on_slope.mT, slope_effect)
        gradient = self._by_effect(by_level, by_slope * speed, size)[:, :, 0]
        if not with_table:
            return Curvature(gradient, precision)

        features = pad(z[:, None, 1:, 0], (0, 0, 0, 1), value=1.0)  # what (a, Λ, b) multiply in the level
        cross = z.new_zeros(*self.table.shape, size, z.shape[-1])
        torch.mul(features[:, :, :, None], level_effect[:, :, None], out=cross[:, :, :size])
        cross[:, :, 0] += slope_effect
        level_table, slope_table = level_level * features, level_slope * features
        level_table[:, :, :1] += level_slope
        slope_table[:, :, :1] += slope_slope
        own = z.new_zeros(*self.table.shape, self.table.shape[-1])
        own[:, :, size:, size:] = torch.stack(noise_own).sum(0)
        if noise_sums:
            level_noise, slope_noise = _joined(noise_sums, z)
            slope_noise = slope_noise * speed
            cross[:, :, size:] = level_noise[:, :, :, None] * on_level[:, :, None, :, None]
            cross[:, :, size:, 0] = slope_noise * self.table[..., :1, None]
            level_table = torch.cat([level_table, level_noise], 2)
            slope_table = torch.cat([slope_table, slope_noise], 2)
        line_rows = features @ level_table.mT
        line_rows[:, :, 0] += slope_table.sum(-1)
        own[:, :, :size, : line_rows.shape[-1]] = line_rows
        own[:, :, size:, :size] = own[:, :, :size, size:].mT
        return Curvature(gradient, precision, cross, own)

    def _panels(self, z: Tensor, block: Block) -> Iterator[tuple[Tensor, tuple[Tensor, Tensor, Tensor]]]:
        """For each panel: the visit times, and the links, values and mask of its cells."""
        size = z.shape[1]
        line = self.table[..., :size].to(z.dtype)
        level = combine(line[..., :-1], z[:, 1:]).add_(line[..., -1:, None]).to(block.dtype)[:, :, None]
        slope = (line[..., :1, None] * z[:, :1].exp()).to(block.dtype)[:, :, None]
        for subjects, elapsed, values, observed in block.panels:
            link = torch.addcmul(level[..., subjects], slope[..., subjects], elapsed)
            yield elapsed, (link, values[self.outcomes], observed[self.outcomes])

    def _by_effect(self, by_level: Tensor, by_slope: Tensor, size: int) -> Tensor:
        weights = self.table[..., : size - 1].mT.to(by_level.dtype)
        return torch.cat([combine(weights[:, :1], by_slope), combine(weights, by_level)], 1)


def _joined(panels: list, like: Tensor) -> list[Tensor]:
    """Each of the panels' sums, for the whole block."""
    return [(torch.cat(each, -1) if len(each) > 1 else each[0]).to(like.dtype) for each in zip(*panels, strict=True)]
