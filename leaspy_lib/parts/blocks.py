"""A cohort laid out as tensors, in blocks that fit the cache (or the GPU) and pad almost nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.parts.clock import Subjects, When
from leaspy_lib.parts.cohort import ScaledCohort

# The cells of one panel, and the subject-outcome pairs of one block: a pass of DRAWS_PER_PASS stays in a CPU's cache.
CPU_SIZES, GPU_SIZES = (16_000, 28_000), (8_000_000, 1_000_000)
DRAWS_PER_PASS = 16
# Once glibc has seen this much freed at once, it reuses a pass's memory instead of asking the system for fresh pages.
REUSED_BYTES = 33_000_000
PADDING_PER_PANEL = 1 / 5  # a panel's fixed cost, as a share of a full one: less padding is not worth a split
WIDE_ENOUGH = 48  # subjects in a panel, whom vector instructions run along: that is worth outgrowing the cache
FILLER = 0.5  # stands in a missing cell, where every law is finite
FAR = 1e15  # stands for an infinite time


class Cells(NamedTuple):
    """The measurements of some outcomes in a panel, each (K, J, 1, n)."""

    values: Tensor
    observed: Tensor  # 1 or 0
    exact: Tensor  # 1 if observed and not censored
    beyond: Tensor | None  # as in the cohort, and None if no cell is censored
    censored: tuple[Tensor, Tensor, Tensor] | None  # the outcome, visit and subject of each such cell
    censored_series: tuple[Tensor, Tensor] | None = None  # the outcome and subject of each series that has one


@dataclass(frozen=True)
class Panel:
    """The visits of some of a block's subjects, padded to one length by repeating the last."""

    subjects: slice
    when: When
    values: Tensor
    observed: Tensor
    beyond: Tensor | None
    _cells: dict[tuple[int, int], Cells] = field(default_factory=dict, init=False)

    def cells(self, outcomes: slice) -> Cells:
        if (key := (outcomes.start, outcomes.stop)) not in self._cells:
            self._cells[key] = self._select(outcomes)
        return self._cells[key]

    @cached_property
    @torch.inference_mode(False)
    def history(self) -> When:
        """The visits, each with the outcomes' latest measurements."""
        ranks = torch.arange(self.values.shape[1], device=self.values.device)[:, None, None]
        last = (self.observed * (ranks + 1)).cummax(1).values.long() - 1
        return self.when._replace(latest=self.values.gather(1, last.clamp_min(0)).where(last >= 0, torch.nan))

    @torch.inference_mode(False)
    def _select(self, outcomes: slice) -> Cells:
        values, observed = self.values[outcomes], self.observed[outcomes]
        if self.beyond is None or not (beyond := self.beyond[outcomes]).any():
            return Cells(values, observed, observed, None, None)
        outcome, visit, subject = beyond[:, :, 0].nonzero(as_tuple=True)
        of_outcome, of_subject = beyond[:, :, 0].any(1).nonzero(as_tuple=True)
        return Cells(
            values, observed, observed - beyond.abs(), beyond, (outcome, visit, subject), (of_outcome, of_subject)
        )


class Block(NamedTuple):
    """Subjects that are processed together."""

    positions: np.ndarray  # (N,) in the cohort
    subjects: Subjects
    at_risk: Tensor  # (2, 1, N) the exit and the start of the time at risk, less the anchor
    free_until: Tensor | None  # (1, N) likewise; None unless an event is known only to lie in an interval
    cause: Tensor  # (N,)
    panels: list[Panel]

    @property
    def dtype(self) -> torch.dtype:
        return self.at_risk.dtype

    @property
    def device(self) -> torch.device:
        return self.at_risk.device

    @property
    def draws_per_pass(self) -> int:
        """How many draws one pass may take without outgrowing the memory that a full panel uses."""
        room = _sizes(self.device)[0] * DRAWS_PER_PASS
        return max(room // max(panel.values.numel() for panel in self.panels), 1)

    def take(self, chosen: Tensor) -> "Block":
        """The subjects under a mask (N,)."""
        panels: list[Panel] = []
        for panel in self.panels:
            if len(places := chosen[panel.subjects].nonzero()[:, 0]):
                start = panels[-1].subjects.stop if panels else 0
                values, observed = panel.values[..., places], panel.observed[..., places]
                beyond = None if panel.beyond is None else panel.beyond[..., places]
                panels.append(
                    Panel(slice(start, start + len(places)), panel.when.take(places), values, observed, beyond)
                )
        free_until = None if self.free_until is None else self.free_until[..., chosen]
        subjects, at_risk = self.subjects.map(itemgetter((..., chosen))), self.at_risk[..., chosen]
        return Block(self.positions[chosen.cpu().numpy()], subjects, at_risk, free_until, self.cause[chosen], panels)

    @torch.inference_mode(False)
    def single(self) -> "Block":
        """In float32."""

        def narrowed(subjects: Subjects) -> Subjects:
            return subjects._replace(entry=subjects.entry.float(), treated_from=subjects.treated_from.float())

        def cast(tensor: Tensor | None) -> Tensor | None:
            return None if tensor is None else tensor.float()

        panels = [
            replace(
                panel,
                when=When(narrowed(panel.when.subjects), panel.when.elapsed.float(), cast(panel.when.covariates)),
                values=panel.values.float(),
                observed=panel.observed.float(),
                beyond=cast(panel.beyond),
            )
            for panel in self.panels
        ]
        return Block(
            self.positions, narrowed(self.subjects), self.at_risk.float(), cast(self.free_until), self.cause, panels
        )


def subjects_of(cohort: ScaledCohort, device: torch.device, dtype: torch.dtype) -> Subjects:
    anchors = cohort.anchors
    entry, treated_from = (
        torch.tensor((times - anchors).clip(max=FAR)[None], dtype=dtype, device=device)
        for times in (cohort.first_times, cohort.treated_from)
    )
    anchor, covariates = (torch.tensor(each, device=device) for each in (anchors[None], cohort.covariates.T[:, None]))
    return Subjects(anchor, entry, treated_from, covariates)


@torch.inference_mode(False)  # autograd may use its tensors
def pack(cohort: ScaledCohort, device: torch.device, dtype: torch.dtype, shrink: int = 1) -> Iterator[Block]:
    """Blocks of subjects, in order of their number of visits. Panels are `shrink` times smaller than usual."""
    torch.empty(REUSED_BYTES, dtype=torch.uint8)
    panel_cells, block_pairs = _sizes(device)
    counts, n_outcomes = np.diff(cohort.starts), cohort.values.shape[1]
    everyone, times = subjects_of(cohort, device, dtype), torch.tensor(cohort.times, device=device)
    values, beyond, covariates = (
        None if each is None or not each.size else torch.from_numpy(each).to(device, dtype)
        for each in (cohort.values, cohort.beyond, cohort.visit_covariates)
    )
    ends = (np.stack([cohort.exit, cohort.at_risk_from, cohort.free_until]) - cohort.anchors).clip(min=-FAR)
    in_intervals = bool((cohort.free_until < cohort.exit).any())

    def panel(run: slice, positions: np.ndarray, subjects: Subjects) -> Panel:
        first, last = torch.tensor(cohort.starts[[positions, positions + 1]], device=device)
        visits = first + torch.arange(counts[positions[-1]], device=device)[:, None, None]
        real, visits = visits < last, visits.minimum(last - 1)
        cells, sides, design = (
            None if each is None else each[visits].permute(3, 0, 1, 2).contiguous()
            for each in (values, beyond, covariates)
        )
        assert cells is not None
        observed = real & ~cells.isnan()
        when = When(subjects, (times[visits] - subjects.anchor).to(dtype), design)
        return Panel(
            run, when, cells.where(observed, FILLER), observed.to(dtype), None if sides is None else sides * observed
        )

    n_blocks = -(-len(cohort) * (n_outcomes + 4) // block_pairs)  # the effects cost as much as four outcomes
    for positions in np.array_split(np.argsort(counts, kind="stable"), min(n_blocks, len(cohort))):
        subjects = everyone.map(itemgetter((..., torch.from_numpy(positions).to(device))))
        runs = _panel_slices(counts[positions], max(panel_cells // (n_outcomes * shrink), 1))
        panels = [panel(run, positions[run], subjects.map(itemgetter((..., run)))) for run in runs]
        at_risk, free_until = torch.tensor(ends[:, None, positions], dtype=dtype, device=device).split(2)
        cause = torch.tensor(cohort.cause[positions], device=device)
        yield Block(positions, subjects, at_risk, free_until[0] if in_intervals else None, cause, panels)


def _sizes(device: torch.device) -> tuple[int, int]:
    """More threads need larger operations, or they wait for the interpreter."""
    scale = min(torch.get_num_threads(), 8)
    return (CPU_SIZES[0] * scale, CPU_SIZES[1] * scale) if device.type == "cpu" else GPU_SIZES


def _panel_slices(counts: np.ndarray, most_visits: int) -> list[slice]:
    """Cut increasing visit counts into runs, where that saves enough padding or a run would be too large."""

    def cut(start: int, stop: int) -> list[slice]:
        saved = (counts[stop - 1] - counts[start:stop]) * np.arange(1, stop - start + 1)
        middle = start + int(saved.argmax()) + 1
        if saved.max() > most_visits * PADDING_PER_PANEL:
            return cut(start, middle) + cut(middle, stop)
        room = np.clip(WIDE_ENOUGH * counts[stop - 1], most_visits, 8 * most_visits)
        pieces = min(-(-(stop - start) * counts[stop - 1] // room), stop - start)
        edges = np.linspace(start, stop, pieces + 1).astype(int).tolist()
        return list(map(slice, edges, edges[1:]))

    return cut(0, len(counts))
