"""What each subject's data say about the pace of the clock after treatment starts, under a fit that saw no arm.

The score s_i(ρ) is the slope of subject i's marginal log-likelihood in the pace ρ. By Fisher's identity it is the
posterior mean of the joint density's slope in `treated_speed`. It is worked out at a few paces, and interpolated.
"""

import math
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import Any, Self

import numpy as np
import scipy
import torch
from torch import Tensor

from leaspy_lib.data import Data
from leaspy_lib.estimation.inference.posterior import even_sample, lattice_size
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.models import ProgressionModel
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.covariates import Covariate
from leaspy_lib.parts.blocks import Block, pack
from leaspy_lib.parts.curves.trend import Trend
from leaspy_lib.parts.joint_density import JointDensity
from leaspy_lib.parts.parameter import Values
from leaspy_lib.parts.structure import Structure

FASTEST = 5.0
PACES = (0.1, 0.4, 0.7, 1.0, 1.3, 1.6, 2.1, 3.0, FASTEST)
SPLINE_PACES = (*(step / 10 for step in range(1, 17)), 1.8, 2.1, 3.0, FASTEST)  # a spline bends between two of PACES
LOOK_BACK = 0.3  # the slowing over which a spline's slope is averaged
LOG_PACE, EVERYONE = (Covariate(name, ["treatment"], [], []) for name in ("(log pace)", "(everyone)"))
SUBJECTS_PER_PASS, MOST_TOGETHER = 3000, 5
DRAWS_PER_EFFECT, FEWEST_DRAWS = 24, 61
SPEED = "treated_speed"

ByNode = Callable[[int], np.ndarray]  # something of each subject, at a position in the paces


@dataclass(frozen=True, eq=False)
class Scores:
    """Each subject's scores (N, 1 + G): in the pace, in each outcome's level, in any onset, and in a spline's shape."""

    blueprint: Blueprint  # its last covariates are LOG_PACE and EVERYONE
    values: Values
    data: Data  # with just its outcomes
    device: torch.device
    lift: np.ndarray | float = 0.0  # added to the measurements, on the model's scale and in the engine's order
    _known: dict[int, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, model: ProgressionModel, data: Data, outcome: str | None = None) -> Self:
        """From all that the fitted model describes, or from the measurements of one `outcome` alone."""
        blueprint = replace(model.blueprint, covariates=[*model.blueprint.covariates, LOG_PACE, EVERYONE])
        if outcome is not None:
            alone = {"outcomes": {outcome: model.outcomes[outcome]}, "laws": {outcome: blueprint.laws[outcome]}}
            blueprint = replace(blueprint, n_events=0, association={}, **alone)  # type: ignore[arg-type]
        columns = [list(data.outcomes).index(name) for name in blueprint.outcomes]
        beyond = None if data.beyond is None else data.beyond[:, columns]
        data = replace(data, outcomes=blueprint.outcomes, values=data.values[:, columns], beyond=beyond)
        values = _carried_over(model.result.values, model.blueprint.structure, blueprint.structure)
        return cls(blueprint, values, data, model.device)

    @property
    def paces(self) -> tuple[float, ...]:
        return SPLINE_PACES if self.blueprint.trend == "spline" else PACES

    @property
    def n_levels(self) -> int:
        """The columns of the levels and the onset."""
        return len(self.blueprint.outcomes) + bool(self.blueprint.curve)

    def at(self, pace: float, of: ByNode | None = None) -> np.ndarray:
        """All the scores, or what `of` makes of them."""
        return np.sum([weight * (of or self.at_node)(node) for node, weight in self.interpolation(pace)], 0)

    def interpolation(self, pace: float) -> list[tuple[int, float]]:
        """Positions in `paces` and their weights: a cubic through four, and a line beyond the ends.

        Each node costs a pass over the cohort, so the cubic takes its other two from the side of 1.
        """
        paces = self.paces
        if pace in paces:
            return [(paces.index(pace), 1.0)]
        right, one = bisect(paces, pace), paces.index(1)
        if 0 < right < len(paces):
            first, size = min(right - 1, one - 2) if pace < 1 else max(right - 3, one - 1), 4
        else:
            first, size = min(right, len(paces) - 2), 2
        nodes = paces[first : first + size]
        weights = (prod((pace - other) / (node - other) for other in nodes if other != node) for node in nodes)
        return list(enumerate(weights, first))

    def in_pace(self, node: int) -> np.ndarray:
        return self.at_node(node)[:, 0]

    def at_node(self, node: int) -> np.ndarray:
        """A small cohort is done at the nearest few paces at once, which costs little more than one."""
        if node not in self._known:
            unknown = (each for each in range(len(self.paces)) if each not in self._known)
            together = min(max(SUBJECTS_PER_PASS // self.data.n_subjects, 1), MOST_TOGETHER)
            nodes = sorted(unknown, key=lambda each: (each != node, abs(self.paces[each] - 1)))[:together]
            self._known.update(zip(nodes, self._at_paces(np.take(self.paces, nodes)), strict=True))
        return self._known[node]

    def _at_paces(self, paces: np.ndarray) -> np.ndarray:
        """A copy of the cohort gets each pace by its dose of LOG_PACE. EVERYONE's speed gives the slope in ln ρ."""
        count, structure = self.data.n_subjects, self.blueprint.structure
        cohort = self.blueprint.cohort(self.data).take(np.tile(np.arange(count), len(paces)))
        cohort.covariates[:, -2], cohort.covariates[:, -1] = np.log(paces).repeat(count), 1
        values = {name: each.to(self.device, copy=name == SPEED) for name, each in self.values.items()}
        values[SPEED][..., -2] = math.e
        density, scores = structure.density(values), np.empty((len(cohort), len(self._wanted)))
        dtype = torch.float32 if structure.n_effects else torch.float64
        blocks = list(pack(replace(cohort, values=cohort.values + self.lift), self.device, dtype))
        for block, score in zip(blocks, for_each_block(partial(_posterior_score, density), blocks), strict=True):
            scores[block.positions] = (self._wanted @ score.cpu()).T.numpy()
        scores[:, 0] /= paces.repeat(count)
        return scores.reshape(len(paces), count, -1)

    @property
    def _splines(self) -> list[Trend]:
        return [part for part in self.blueprint.structure.parts if isinstance(part, Trend) and len(part.knots) > 2]

    @cached_property
    def _wanted(self) -> Tensor:
        """(1 + G, P): which entries of the factors' tables add up to each score."""
        structure = self.blueprint.structure
        level, outcomes = "offset" if structure.line else "intercept", range(structure.outcomes.size)
        wanted: list[tuple[str, Any]] = [(SPEED, np.s_[:, -1]), *((level, k) for k in outcomes)]
        wanted += [("tau_mean", np.s_[:])] * bool(structure.line)
        shaping = (structure.parameters[name] for spline in self._splines for name in spline.names)
        wanted += [(each.name, entry) for each in shaping for entry in np.ndindex(each.shape)]
        marks = {name: torch.zeros(len(wanted), *each.shape).double() for name, each in structure.parameters.items()}
        self._look_back(marks)
        for row, (name, entries) in enumerate(wanted):
            marks[name][row][entries] = 1
        return structure.density(marks).flat()

    def _look_back(self, marks: Values) -> None:
        """Add to the score in the pace what makes it follow a spline's chords and not its tangents.

        After a time u on treatment the tangent expects a change of u m′(u). But a spline's slope at a knot is mostly
        noise, and a slowed subject lags along the stretch behind it. So the change is taken from that stretch. The
        difference is a spline too, and the scores in its coefficients have mean 0 as any do.
        """
        data = self.data
        wait = 0 if data.treatment_starts is None else max(np.median(data.treatment_starts - data.first_times), 0)
        for trend in (each for each in self._splines if each.since_entry or not self.blueprint.scales.entries_differ):
            slope, bend = f"{trend.prefix}_slope", f"{trend.prefix}_bend"
            knots, heights = np.subtract(trend.knots, trend.knots[0]), np.pad(self.values[bend][0], [(0, 0), (1, 1)])
            bends = scipy.interpolate.CubicSpline(knots, heights, axis=1, bc_type="natural")
            treated_for = (knots - wait).clip(min=0)
            gap = (bends(knots) - bends(knots - LOOK_BACK * treated_for)) / LOOK_BACK - treated_for * bends(knots, 1)
            marks[slope][0] = torch.from_numpy(gap[:, -1:] / knots[-1])
            marks[bend][0] = torch.from_numpy((gap - gap[:, -1:] * knots / knots[-1])[:, 1:-1])


@torch.no_grad()
def _posterior_score(density: JointDensity, block: Block) -> Tensor:
    """(P, N), in every entry of every factor's table."""
    _, z, weights = even_sample(density, block, lattice_size(DRAWS_PER_EFFECT * density.n_effects, FEWEST_DRAWS))
    heaviest = z.take_along_dim(weights.argmax(1)[:, None, None], 2)
    z = z.where(weights[:, None] > 0, heaviest)  # a draw without weight may have no finite score
    passes = zip(z.split(size := max(block.draws_per_pass, 4), 2), weights.split(size, 1), strict=True)
    each = [density.score(draws, block).weighted(shares).by_table[0].double() for draws, shares in passes]
    return torch.stack(each).nan_to_num(0, 0, 0).sum(0)


def _carried_over(values: Values, source: Structure, target: Structure) -> Values:
    """The values of one model in another, matched by the labels of rows and columns. What is new is neutral."""
    carried = {name: each.neutral.clone() for name, each in target.parameters.items()}
    for name in carried.keys() & values.keys():
        old, new = source.parameters[name], target.parameters[name]
        (_, rows_from, rows_to), (_, columns_from, columns_to) = (
            np.intersect1d(before.labels, after.labels, return_indices=True)
            for before, after in ((old.rows, new.rows), (old.columns, new.columns))
        )
        carried[name][0][np.ix_(rows_to, columns_to)] = values[name][0][np.ix_(rows_from, columns_from)]
    return carried
