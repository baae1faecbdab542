"""What a panel's visits say of its subjects at other times, draw by draw.

Rows of (subject, time) stand where the parts expect draws, and the draws stand last, where they can be sorted.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Panel
from leaspy_lib.parts.chain import Measurements
from leaspy_lib.parts.clock import When
from leaspy_lib.parts.hazards.hazard import as_of, incidence_over
from leaspy_lib.parts.joint_density import JointDensity
from leaspy_lib.parts.noise.kalman import Belief

EVEN_VISITS, STRETCH = 12, 1.15  # imagined visits come at the cohort's usual interval, and then ever more rarely
SURVIVAL_PIECES = 2


class Rows(NamedTuple):
    owner: Tensor  # (V,) in the panel
    when: When  # (1, V, 1)
    z: Tensor  # (1, D, V, M)
    weights: Tensor  # (V, M)


class Signal(NamedTuple):
    """A chain's signal with its deviations, given each draw: (1, K, 1, V, M), or broadcasting to that."""

    factor: Measurements
    mean: Tensor
    spread: Tensor | None  # its variance, if deviations are integrated out


class Outlook:
    """The posterior `z` (1, D, M, n) with its `weights` (M, n) is given no event until `since` (1, 1, n).

    `asked` (2, n) holds the earliest and latest time that each subject will be asked about. With `paths`, each draw
    gets imagined visits that far, for a hazard that follows the measurements. Answers are for the subjects as they
    are `supposed` to be, given what was seen of them as they are.
    """

    def __init__(
        self,
        density: JointDensity,
        panel: Panel,
        z: Tensor,
        weights: Tensor,
        since: Tensor,
        asked: Tensor,
        paths: "Paths | None",
        supposed: Callable[[Panel], Panel] | None = None,
    ) -> None:
        self.density, self.panel, self.since = density, panel, since
        self._values = [
            {name: value.to(z.dtype) for name, value in each.values.items()} for each in density.measurements
        ]
        self._times = panel.when.elapsed
        looks_back = bool((asked[0] < self._times[-1, 0]).any())
        self._skipped = 0 if looks_back else len(self._times)  # beliefs that no row will need
        self._earlier: list[list[Belief]] = []
        self._later: list[list[Belief]] = []
        for factor, values in zip(density.measurements, self._values, strict=True):
            earlier, later = [], []
            if factor.chain.deviations:
                kalman, visits = factor.chain.filter(values), factor.chain.visits(values, z, panel)
                earlier = [kalman.prior, *(visit.after for visit in visits)][self._skipped :]
                later = (
                    kalman.backward(visits, panel.when)
                    if looks_back
                    else [Belief(*map(torch.zeros_like, kalman.prior))]
                )
            self._earlier.append(earlier)
            self._later.append(later)
        self.panel = supposed(panel) if supposed else panel
        self._path: list[Tensor] = []
        if paths:
            z, weights = (each.expand(*each.shape[:-2], paths.draws, -1) for each in (z, weights))
            self._imagine(z, asked[1], paths)
        self._z, self._weights = _draws_last(z).double(), _draws_last(weights).double()
        self._weights /= self._weights.sum(1, keepdim=True)
        self._beliefs = [[_stacked(each) for each in pair] for pair in zip(self._earlier, self._later, strict=True)]

    def rows(self, owner: Tensor, ages: Tensor) -> Rows:
        history = self.panel.when.map(lambda each: each[..., owner].transpose(-1, -2))
        when = as_of(history, ages[None, :, None] - history.subjects.anchor)
        return Rows(owner, when, self._z[:, :, owner], self._weights[owner])

    def signals(self, rows: Rows) -> Iterator[Signal]:
        for factor, (earlier, later) in zip(self.density.measurements, self._beliefs, strict=True):
            signal = factor.chain.signal(factor.values, rows.z, rows.when)
            if earlier is None or later is None:
                yield Signal(factor, signal, None)
                continue
            times, now = self._times[:, 0, rows.owner], rows.when.elapsed[0, :, 0]
            slot = (times <= now).sum(0).clamp_min(self._skipped)
            since = (now - times.gather(0, (slot - 1).clamp_min(0)[None])[0]).clamp_min(0)
            until = (times.gather(0, slot.clamp_max(len(times) - 1)[None])[0] - now).clamp_min(0)
            before, after = (
                Belief(
                    *(_of_rows(each, (slot - self._skipped).clamp_max(len(each) - 1), rows.owner) for each in belief)
                )
                for belief in (earlier, later)
            )
            kalman = factor.chain.filter(factor.values)
            mean, spread = kalman.smoothed(before, since[:, None], after, until[:, None], kalman.loads(rows.when)[:, 0])
            yield Signal(factor, signal + mean, spread)

    def incidence(self, rows: Rows) -> Tensor:
        """Survival and each cause's incidence (1 + L, V, M), from `since` on."""
        assert self.density.events
        events = self.density.events
        if self._path:
            return incidence_over(self._hazards_on_path(rows))[0]
        return events.hazard.incidence(events.values, rows.z, rows.when, self._since(rows), rows.when.elapsed)[0]

    def cumulative_hazards(self, rows: Rows) -> Tensor:
        """(L, V, M), from `since` on."""
        assert self.density.events
        events = self.density.events
        if self._path:
            return self._hazards_on_path(rows)[0].sum(1)
        return events.hazard.pieces(
            events.values, rows.z, rows.when, self._since(rows), rows.when.elapsed, SURVIVAL_PIECES
        )[0].sum(1)

    def _since(self, rows: Rows) -> Tensor:
        return self.since[..., rows.owner].transpose(-1, -2)

    def _imagine(self, z: Tensor, horizon: Tensor, paths: "Paths") -> None:
        """Each imagined value is drawn given the earlier ones, and then taken as a real one would be."""
        events, history = self.density.events, self.panel.history
        assert events
        values = {name: value.to(z.dtype) for name, value in events.values.items()}
        now, when, last = self.since.to(z.dtype), as_of(history, history.elapsed[-1:]), history.elapsed[-1:]
        starts, hazards, measured = [now], [], [when.latest]
        for number in range(10_000):
            wait = paths.interval * STRETCH ** max(number - EVEN_VISITS, 0)
            then = (last + wait).maximum(now)
            if not bool((then[0, 0] <= horizon).any()):
                break
            hazards.append(events.hazard.accumulated(values, z, when, torch.cat([now, then])))
            uniform = _stratified(number, len(paths.limits[0]), paths.draws, z)
            latest = [
                self._measure(chain, z, when.at(then), then - last, uniform) for chain in range(len(self._values))
            ]
            when = when._replace(latest=torch.cat(latest).clamp(*z.new_tensor(paths.limits)[..., None, None, None]))
            now = last = then
            starts.append(now)
            measured.append(when.latest)
        self._times = torch.cat([self._times, *starts[1:]])
        hazards.append(z.new_zeros(1, events.hazard.causes.size, 1, 1, 1))
        self._path = [
            torch.cat(starts),
            torch.cat(torch.broadcast_tensors(*hazards), 2),
            torch.stack(torch.broadcast_tensors(*measured)),
        ]

    def _measure(self, number: int, z: Tensor, when: When, wait: Tensor, uniform: Tensor) -> Tensor:
        chain, values = self.density.measurements[number].chain, self._values[number]
        signal, own, (first, second) = chain.signal(values, z, when), chain.law.own(values), uniform[:, chain.outcomes]
        if not chain.deviations:
            return chain.restored(values, chain.law.quantile(first, signal, **own))[0].expand(-1, -1, *z.shape[2:])
        kalman = chain.filter(values)
        belief, load = kalman.carried(self._earlier[number][-1], wait[0]), kalman.loads(when)[:, 0]
        mean, spread, _ = kalman.expected(belief, load)
        residual = kalman.law.blurred_quantile(first, torch.special.ndtri(second), mean, spread, own)
        self._earlier[number].append(kalman.visit(belief, load, residual, residual.new_ones(())).after)
        return chain.restored(values, signal + residual)[0]

    def _hazards_on_path(self, rows: Rows) -> Tensor:
        """(1, L, pieces, V, M): of the whole waits before each row's time, and of the one that it cuts short."""
        assert self.density.events
        events, (starts, hazards, measured) = self.density.events, self._path
        starts = starts[:, 0, rows.owner]
        wait = ((starts <= rows.when.elapsed[0, :, 0]).sum(0) - 1).clamp_min(0)
        when = rows.when._replace(latest=_of_rows(measured, wait, rows.owner))
        start = starts.gather(0, wait[None])[..., None].double()
        rest = events.hazard.pieces(events.values, rows.z, when, start, when.elapsed, 1)
        passed = torch.arange(len(starts), device=wait.device)[:, None, None] < wait[:, None]
        whole = hazards.expand(*hazards.shape[:-1], self._z.shape[2])[..., rows.owner].transpose(-1, -2) * passed
        return torch.cat([each.expand(-1, -1, -1, *rows.weights.shape) for each in (whole, rest)], 2)


class Paths(NamedTuple):
    """How later visits are imagined."""

    draws: int
    interval: float
    limits: np.ndarray  # (2, K) the lowest and highest value that can be measured


def _stratified(seed: int, n_outcomes: int, draws: int, like: Tensor) -> Tensor:
    """Uniform numbers (2, K, 1, M, 1), evenly spread along the draws in an order that only the seed decides."""
    ranks = np.random.default_rng(seed).random((2, n_outcomes, 1, draws, 1)).argsort(3)
    return like.new_tensor((ranks + 0.5) / draws)


def _draws_last(values: Tensor) -> Tensor:
    return values.transpose(-1, -2).contiguous()


def _stacked(beliefs: list[Belief]) -> Belief | None:
    return (
        Belief(*(torch.stack(torch.broadcast_tensors(*each)) for each in zip(*beliefs, strict=True)))
        if beliefs
        else None
    )


def _of_rows(slots: Tensor, slot: Tensor, owner: Tensor) -> Tensor:
    """From (slots, …, M, n) to (…, V, M)."""
    return slots.movedim(-1, 1)[slot, owner.clamp_max(slots.shape[-1] - 1)].movedim(0, -2)
