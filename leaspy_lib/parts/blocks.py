"""A cohort laid out as tensors, in blocks that fit the cache (or the GPU) and pad almost nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

# The cells of one panel, and the subject-outcome pairs of one block: a pass of DRAWS_PER_PASS stays in a CPU's cache.
CPU_SIZES, GPU_SIZES = (16_000, 14_000), (8_000_000, 1_000_000)
DRAWS_PER_PASS = 16
# Once glibc has seen this much freed at once, it reuses a pass's memory instead of asking the system for fresh pages.
REUSED_BYTES = 33_000_000
PADDING_PER_PANEL = 1 / 5  # a panel's fixed cost, as a share of a full one: less padding is not worth a split


@dataclass(frozen=True)
class Cohort:
    """A cohort on the model's scale. Subject i has the visits starts[i]:starts[i + 1]."""

    starts: np.ndarray  # (N + 1,)
    times: np.ndarray  # (V,)
    values: np.ndarray  # (V, K), NaN where missing
    covariates: np.ndarray  # (N, X)
    entry: np.ndarray  # (N,) age from which a subject is at risk; −inf for "from τ on"
    exit: np.ndarray  # (N,) age of the event or of censoring
    cause: np.ndarray  # (N,) 0 for censored

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def anchors(self) -> np.ndarray:
        """Each subject's mean visit age."""
        return np.add.reduceat(self.times, self.starts[:-1]) / np.diff(self.starts)

    def take(self, subjects: np.ndarray) -> "Cohort":
        counts = np.diff(self.starts)[subjects]
        starts = np.r_[0, counts.cumsum()]
        visits = np.repeat(self.starts[subjects] - starts[:-1], counts) + np.arange(starts[-1])
        per_subject = {field.name: getattr(self, field.name)[subjects] for field in fields(self)[3:]}
        return replace(self, starts=starts, times=self.times[visits], values=self.values[visits], **per_subject)


class Panel(NamedTuple):
    """The visits of some of a block's subjects, padded to one length."""

    subjects: slice
    elapsed: Tensor  # (J, 1, n) age minus the anchor
    values: Tensor  # (K, J, 1, n), 0 where missing
    observed: Tensor  # (K, J, 1, n), 1 or 0


class Block(NamedTuple):
    """Subjects that are processed together."""

    subjects: np.ndarray  # (N,) positions in the cohort
    anchor: Tensor  # (N,) always float64
    covariates: Tensor  # (X, N)
    at_risk: Tensor  # (2, 1, N) exit and entry, minus the anchor
    cause: Tensor  # (N,)
    panels: list[Panel]

    @property
    def dtype(self) -> torch.dtype:
        return self.at_risk.dtype

    def single(self) -> "Block":
        """In float32."""
        panels = [Panel(panel.subjects, *(each.float() for each in panel[1:])) for panel in self.panels]
        return self._replace(at_risk=self.at_risk.float(), panels=panels)

    @property
    def draws_per_pass(self) -> int:
        """How many draws one pass may take without outgrowing the memory that a full panel uses."""
        room = _sizes(self.anchor.device)[0] * DRAWS_PER_PASS
        return max(room // max(panel.values.numel() for panel in self.panels), 1)


def pack(cohort: Cohort, device: torch.device, dtype: torch.dtype) -> Iterator[Block]:
    """Blocks of subjects, in order of their number of visits."""
    torch.empty(REUSED_BYTES, dtype=torch.uint8)
    panel_cells, block_pairs = _sizes(device)
    counts, n_outcomes = np.diff(cohort.starts), cohort.values.shape[1]
    anchors = cohort.anchors
    times, values = torch.tensor(cohort.times, device=device), torch.from_numpy(cohort.values).to(device, dtype)
    n_blocks = -(-len(cohort) * (n_outcomes + 4) // block_pairs)  # the effects cost as much as four outcomes
    for subjects in np.array_split(np.argsort(counts, kind="stable"), min(n_blocks, len(cohort))):
        anchor = torch.tensor(anchors[subjects], device=device)
        first, last = torch.tensor(cohort.starts[[subjects, subjects + 1]], device=device)
        panels = []
        for run in _panel_slices(counts[subjects], max(panel_cells // n_outcomes, 1)):
            visits = first[run] + torch.arange(counts[subjects[run.stop - 1]], device=device)[:, None, None]
            real = visits < last[run]
            visits = visits.minimum(last[run] - 1)
            cells = values[visits].permute(3, 0, 1, 2).contiguous()
            observed = real & ~cells.isnan()
            elapsed = (times[visits] - anchor[run]).to(dtype)
            panels.append(Panel(run, elapsed, cells.where(observed, 0), observed.to(dtype)))
        at_risk = np.stack([cohort.exit[subjects], cohort.entry[subjects]]) - anchors[subjects]
        yield Block(
            subjects,
            anchor,
            torch.tensor(cohort.covariates[subjects].T, device=device),
            torch.tensor(at_risk.clip(min=-1e20)[:, None], dtype=dtype, device=device),
            torch.tensor(cohort.cause[subjects], device=device),
            panels,
        )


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
        pieces = min(-(-(stop - start) * counts[stop - 1] // most_visits), stop - start)
        edges = np.linspace(start, stop, pieces + 1).astype(int).tolist()
        return list(map(slice, edges, edges[1:]))

    return cut(0, len(counts))
