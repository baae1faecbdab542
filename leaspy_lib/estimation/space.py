"""The unconstrained vector θ that estimation moves, and the population that it stands for."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from leaspy_lib.parts.blocks import Cohort
from leaspy_lib.parts.effects import LOG_STD, MEAN, SLOPES, SOURCES, TAU, XI
from leaspy_lib.parts.geometry import orthogonal_part
from leaspy_lib.parts.population import Population
from leaspy_lib.parts.structure import Structure, Tables

NUDGE = 1e-7  # of a step, for finite differences of the map from θ to tables
LARGEST_OFFSET = 30.0  # a level that never occurs pushes a curve outwards, and beyond this its slope rounds to 0
# With very few events the likelihood can rise for ever towards a hazard that is a wall, which no sampler can follow.
LARGEST_SHAPE, LARGEST_SHIFT, NO_LIMIT = 25.0, 5.0, 1e9


class Space:
    """Ties and fixed zeros are an index into θ; positivity, limits, orthogonality and centring come on top.

    Some directions of θ change nothing, such as a rotation of the sources. `steps` is the largest sensible move
    of each entry: all damping and bounds are stated in it.
    """

    @torch.inference_mode(False)  # its tensors take part in one autograd call
    def __init__(self, structure: Structure, cohort: Cohort, device: torch.device) -> None:
        self.structure = structure
        labels = _labels(structure)
        self._shapes = [table.shape[1:] for table in labels.all()]
        kept, self._entries = _flat(labels)[0].unique(return_inverse=True)  # 0 stands for a fixed zero
        self._index = self._entries.to(device)
        self._event_limits, self._turns = _event_limits(structure).to(device), _turns(structure.n_sources).to(device)
        self.size = len(kept) - 1
        self.steps = self._pooled(_steps(structure, cohort))[0]

    def population(self, theta: Tensor) -> Population:
        lines, effects, log_weights, events, *noise = self._split(pad(theta, (1, 0))[:, self._index])
        rate, offset = lines[..., :1].exp(), lines[..., -1:]
        if self.structure.curve.bounded:
            offset = offset.clamp(-LARGEST_OFFSET, LARGEST_OFFSET)
        lines = torch.cat([rate, orthogonal_part(lines[..., 1:-1], rate), offset], 2)
        if self.structure.n_clusters > 1:
            log_weights = log_weights.log_softmax(1)
            centre = torch.zeros_like(effects[:, :1])
            centre[..., MEAN] = log_weights.exp()[:, None] @ effects[..., MEAN]
            centre[:, :, TAU] = 0
            effects = effects - centre
        share = self._share_of_limit(events)
        events = events * (share.tanh() / share)
        noise = [group.law.table(free) for group, free in zip(self.structure.groups, noise, strict=True)]
        return self.structure.population(Tables(lines, effects, log_weights, events, noise))

    def theta(self, tables: Tables, margin: float = 0.01) -> Tensor:
        """The inverse of `population`, from tables on the CPU; tied entries that differ are averaged.

        Entries keep a share of `margin` from their limits, where their gradient would vanish.
        """
        lines = torch.cat([tables.lines[..., :1].log(), tables.lines[..., 1:]], 2)
        share, log_odds = self._share_of_limit(tables.events), tables.log_weights - tables.log_weights[:, :1]
        events = tables.events * (share.clamp_max(1 - margin).atanh() / share)
        noise = [group.law.free(table) for group, table in zip(self.structure.groups, tables.noise, strict=True)]
        return self._pooled(Tables(lines, tables.effects, log_odds, events, noise))

    def restraints(self, population: Population) -> Tensor:
        """Unit vectors (R, A, size). A move, in steps, that is normal to them all goes in no idle direction.

        Those turn the sources, add progression to a source, or shift an effect's mean in every cluster alike.
        """
        (lines,), (effects,), *_ = self._split(self._index[None] - 1)
        rate, loadings = population.lines[:, None, :, :1], population.lines[:, None, :, 1:-1]
        sources = torch.eye(loadings.shape[-1], dtype=rate.dtype, device=rate.device)
        in_lines = torch.cat([loadings @ self._turns, rate * sources[:, None]], 1)
        vectors = in_lines.new_zeros(*in_lines.shape[:2], self.size)
        vectors[:, :, lines[:, 1:-1]] = in_lines
        if self.structure.n_clusters > 1:
            means = torch.cat([effects[:, :TAU, MEAN], effects[:, SOURCES, MEAN]], 1).T
            shifts = vectors.new_zeros(len(means), self.size).scatter_(1, means, 1.0)
            vectors = torch.cat([vectors, shifts.expand(len(vectors), -1, -1)], 1)
        return normalize(vectors * self.steps, dim=2)

    def neighbours(self, theta: Tensor, nudge: float = NUDGE) -> Tensor:
        """Each run's θ, followed by θ nudged along each entry in turn: (R × (1 + size), size)."""
        return (theta[:, None] + pad((nudge * self.steps).diag(), (0, 0, 1, 0))).flatten(0, 1)

    def jacobian(self, values: Tensor, nudge: float = NUDGE) -> Tensor:
        """From values (…, P) at the `neighbours`, their derivatives (R, size, P) per step of θ."""
        values = values.unflatten(0, (-1, 1 + self.size))
        return (values[:, 1:] - values[:, :1]) / nudge

    def by_table(self, theta: Tensor) -> Tensor:
        """The derivatives (R, size, P) of all the tables."""
        return self.jacobian(self.population(self.neighbours(theta)).flat())

    def _share_of_limit(self, events: Tensor) -> Tensor:
        """A cause's survival shifts count by their joint size, which no rotation of the sources changes."""
        squares, shifts = events.square() + 1e-30, slice(2, self.structure.n_effects)
        squares[..., shifts] = squares[..., shifts].sum(-1, keepdim=True)
        return squares.sqrt() / self._event_limits.to(events.device)

    def _split(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.split([shape.numel() for shape in self._shapes], 1)
        return [piece.reshape(len(flat), *shape) for piece, shape in zip(pieces, self._shapes, strict=True)]

    def _pooled(self, tables: Tables) -> Tensor:
        flat = _flat(tables)
        sums = flat.new_zeros(len(flat), 1 + self.size).index_add(1, self._entries, flat)
        return (sums / self._entries.bincount())[:, 1:].to(self._index.device)


def _flat(tables: Tables) -> Tensor:
    return torch.cat([table.flatten(1) for table in tables.all()], 1)


def _event_limits(structure: Structure) -> Tensor:
    shifts, slopes = [LARGEST_SHIFT] * structure.n_sources, [NO_LIMIT] * len(structure.on_hazard)
    return torch.tensor([NO_LIMIT, np.log(LARGEST_SHAPE), *shifts, *slopes], dtype=torch.float64)


def _turns(n_sources: int) -> Tensor:
    """(pairs, S, S): the generators of rotations."""
    first, second = torch.eye(n_sources, dtype=torch.float64)[torch.triu_indices(n_sources, n_sources, 1)]
    return first[:, :, None] * second[:, None] - second[:, :, None] * first[:, None]


def _labels(structure: Structure) -> Tables:
    """A number for every entry: the same for tied entries, and 0 for entries fixed at zero."""
    labels, used = structure.zeros(), 0
    for table in labels.all():
        table += torch.arange(used + 1, used + 1 + table.numel()).view_as(table)
        used += table.numel()
    if structure.shared_speed:
        labels.lines[0, :, 0] = labels.lines[0, 0, 0].item()
    for group, table in zip(structure.groups, labels.noise, strict=True):
        if group.shared:
            table[0] = table[0, 0].clone()
    labels.effects[..., SLOPES] = labels.effects[0, 0, :, SLOPES] * torch.from_numpy(structure.on_effects)
    labels.effects[:, :, SOURCES, LOG_STD] = 0
    labels.events[..., structure.n_effects :] *= torch.from_numpy(structure.on_hazard)
    if structure.n_clusters == 1:
        labels.effects[:, :, XI, MEAN] = labels.effects[:, :, SOURCES, MEAN] = labels.log_weights[:] = 0
    labels.log_weights[:, 0] = 0
    return labels


def _steps(structure: Structure, cohort: Cohort) -> Tables:
    steps = structure.zeros()
    for table in steps.all():
        table += 1
    if not structure.curve.bounded:
        steps.lines[0, :, 1:] = torch.from_numpy(np.nan_to_num(np.nanstd(cohort.values, 0)).clip(min=1e-12))[:, None]
    per_unit = torch.from_numpy(1 / cohort.covariates.std(0).clip(min=1e-12))
    steps.effects[..., SLOPES] = per_unit
    steps.events[..., structure.n_effects :] = per_unit
    steps.effects[:, :, TAU, MEAN] *= structure.time_scale
    steps.effects[:, :, TAU, SLOPES] *= structure.time_scale
    return steps
