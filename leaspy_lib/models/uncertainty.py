"""Standard errors and intervals, from the observed information."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import stdtrit
from torch import Tensor
from torch.nn.functional import normalize

from leaspy_lib.estimation.inference.information import Information
from leaspy_lib.estimation.space import NUDGE
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.parameters import arrays
from leaspy_lib.models.summary import reported_at, rows_of
from leaspy_lib.parts.parameter import Values

COLUMNS = ["std_error", "lower", "upper"]
# In steps of θ. A direction is open if its information is under FLAT, or is lost in Monte Carlo error. It then counts
# with OPEN_SPREAD, an entry on its bound with BOUND_SPREAD, and a row is not identified if they outweigh all the
# others.
FLAT, OPEN_SPREAD, BOUND_SPREAD, OUTWEIGHS = 0.03, 3.0, 0.003, 2.0
BENDS_FROM = 0.25  # the spread of a direction from which intervals follow the bends of the map
MOST_BENT, PROFILE_POINTS, PROBE = 2, 21, 1e-4  # the last in standard errors
SAMPLING_ERROR = 0.03  # of a standard error, relative, at which a sample of a large cohort is enough
# Directions whose information is in such relative doubt get ever more pairs of draws, over all subjects.
DOUBT, MOST_REFINED, REFINING_PAIRS = 0.06, 3, (20_000, 70_000)
MOST_STORED = 300  # parameters, whose covariance a model keeps


class Uncertainty(NamedTuple):
    table: pd.DataFrame  # by row of the summary; NaN where it is not identified
    directions: dict[str, np.ndarray]  # (q, …): independent moves of the parameters, each by one standard error


class Spectrum(NamedTuple):
    """The principal axes of the information, weakest first."""

    axes: Tensor
    strengths: Tensor
    doubts: Tensor  # the errors of the strengths

    @classmethod
    def of(cls, replicates: Tensor) -> "Spectrum":
        strengths, axes = torch.linalg.eigh(replicates.mean(0))
        variances = ((replicates @ axes) * axes).sum(1).var(0, correction=0)
        return cls(axes, strengths, (variances / max(len(replicates) - 1, 1)).sqrt())


class Axes(NamedTuple):
    """Independent directions of θ."""

    moves: Tensor  # (p, q), each as long as its standard error
    is_open: Tensor  # (q,)


class DeltaMethod:
    """At θ (1, p), in which sources and clusters are as they are reported. Intervals are those of a regression on N
    subjects with two coefficients, whose variance was estimated by maximum likelihood."""

    def __init__(self, blueprint: Blueprint, information: Information) -> None:
        freedom = max(len(information.cohort) - 2, 1)
        self.quantile = float(stdtrit(freedom, 0.975)) * (1 + 2 / freedom) ** 0.5
        self.blueprint, self.information, self.rows = blueprint, information, list(rows_of(blueprint))
        self.space, self.theta = space, theta = information.space, information.theta
        self._nearby = reported_at(space, space.neighbours(theta))
        transformed = self._transformed(self._nearby)
        self._centre, self._jacobian = transformed[0], space.jacobian(transformed)[0].nan_to_num(0, 0, 0)

    def uncertainty(self) -> Uncertainty:
        axes = self._settled_axes()
        errors = self._errors(axes)
        ends = self._centre + self.quantile * torch.stack([-errors, errors])
        free = axes.moves[:, self._held.sum() :]
        weak = [axis for axis in free.norm(dim=0).argsort()[-MOST_BENT:] if free[:, axis].norm() > BENDS_FROM]
        if weak and self.space.size <= MOST_STORED:
            ends = ends + self._bends(free, torch.stack(weak))
            errors = (ends[1] - ends[0]) / (2 * self.quantile)  # at its peak a row has no slope, yet it is not exact
        points = torch.cat([torch.stack([self._centre, self._centre + 1e-6 * errors]), ends])
        pieces = zip(self.rows, points.split([len(each.labels) for each in self.rows], 1), strict=True)
        centre, nudged, *shown = torch.cat(
            [each.shown(each.parameter.constraint.scale.value(part)) for each, part in pieces], 1
        )
        table = torch.stack([(nudged - centre).abs() / 1e-6, torch.minimum(*shown), torch.maximum(*shown)], 1)
        labels = [label for each in self.rows for label in each.labels]
        frame = pd.DataFrame(table.where(table.isfinite().all(1, keepdim=True), torch.nan).numpy(), labels, COLUMNS)
        if self.space.size > MOST_STORED:
            return Uncertainty(frame, {})
        nearby, moves = arrays(self.blueprint, self._nearby, slice(None)), free.T.numpy()
        return Uncertainty(
            frame,
            {
                name: np.nan_to_num(np.tensordot(moves, (each[1:] - each[0]) / NUDGE, 1))
                for name, each in nearby.items()
            },
        )

    @cached_property
    def _held(self) -> Tensor:
        """The entries of θ that lie on a bound."""
        down, up = self.space.room(self.theta)
        return (torch.minimum(-down, up)[0] < BOUND_SPREAD / 10).cpu()

    @cached_property
    def _basis(self) -> Tensor:
        """The directions of θ that change the model and leave the held entries alone."""
        fixed = torch.cat(
            [self.space.restraints(self.space.values(self.theta))[0].cpu(), self._held.double().diag()[self._held]]
        )
        return torch.linalg.qr(fixed.T, mode="complete").Q[:, len(fixed) :]

    def _settled_axes(self) -> Axes:
        """From as many subjects and draws as it takes."""
        for replicates in self.information.estimates():
            each = self._basis.T @ replicates.cpu().nan_to_num(0, 0, 0) @ self._basis
            if len(each) > 2 and self._sampling_error(each) < SAMPLING_ERROR:
                break
        return self._axes(Spectrum.of(self._refined(each) if self.information.can_refine else each))

    def _sampling_error(self, replicates: Tensor) -> float:
        """The largest relative one of a standard error, by the jackknife; infinite while a direction is open."""
        count = len(replicates)
        others = [self._axes(Spectrum.of(each[None])) for each in (replicates.sum(0) - replicates) / (count - 1)]
        if any(axes.is_open[self._held.sum() :].any() for axes in others):
            return np.inf
        errors = torch.stack(list(map(self._errors, others)))
        return float((errors.log().var(0, correction=0) * (count - 1)).sqrt().nan_to_num(0).max())

    def _refined(self, replicates: Tensor) -> Tensor:
        """With new rows for the axes on which the two replicates disagree most, for the information that they hold."""
        for work in REFINING_PAIRS:
            axes, strengths, doubts = Spectrum.of(replicates)
            turned, scale = axes.T @ replicates @ axes, strengths.abs().clamp_min(FLAT).rsqrt()
            noise = ((turned[0] - turned[1]) / 2 * scale * scale[:, None]).abs().tril().amax(0)
            noise = noise.where(strengths + 3 * doubts > FLAT, 0)
            if not len(chosen := noise.argsort(descending=True)[: min(int((noise > DOUBT).sum()), MOST_REFINED)]):
                break
            rows = (
                self.information.rows((self._basis @ axes[:, chosen]).T, work).nan_to_num(0, 0, 0) @ self._basis @ axes
            )
            turned[:, chosen], turned[:, :, chosen] = rows, rows.mT
            replicates = axes @ (turned + turned.mT) @ axes.T / 2
        return replicates

    def _axes(self, spectrum: Spectrum) -> Axes:
        """The held entries first."""
        is_open = spectrum.strengths < FLAT + spectrum.doubts
        moves = self._basis @ spectrum.axes * spectrum.strengths.rsqrt().where(~is_open, OPEN_SPREAD)
        held = BOUND_SPREAD * self._held.double().diag()[:, self._held]
        return Axes(torch.cat([held, moves], 1), torch.cat([self._held[self._held], is_open]))

    def _errors(self, axes: Axes) -> Tensor:
        """On each row's own scale. No direction's variance is left out."""
        variances = (axes.moves.T @ self._jacobian).square()
        from_open, from_closed = variances[axes.is_open].sum(0), variances[~axes.is_open].sum(0)
        return (from_open + from_closed).sqrt().where(from_open < OUTWEIGHS**2 * from_closed, torch.nan)

    def _bends(self, moves: Tensor, weak: Tensor) -> Tensor:
        """How far the ends (2, rows) shift because rows are curved functions of θ, as v0 is of the reference point.

        As in a profile, an end is the row's extreme on the edge of θ's confidence region. From each point along a
        `weak` direction, the edge is reached by following the row's gradient there along the other directions.
        """
        space, structure = self.space, self.space.structure
        nearby = {name: each.cpu() for name, each in space.values(space.neighbours(self.theta)).items()}
        turning = space.jacobian(space.theta(structure.canonical(nearby), eased=False))[0]

        def curved(points: Tensor) -> Tensor:
            thetas = (self.theta + points.flatten(0, -2).to(space.device) @ turning).clamp(*space.bounds * space.steps)
            reported = structure.report({name: each.cpu() for name, each in space.values(thetas).items()})
            return self._transformed(reported).unflatten(0, points.shape[:-1]) - self._centre

        along = torch.linspace(-1, 1, PROFILE_POINTS, dtype=moves.dtype)[:, None, None]
        spine = self.quantile * along * moves.T[weak, None, None]  # (k, points, 1, p)
        others = torch.stack([moves.T.index_fill(0, axis, 0) for axis in weak])[:, None]  # (k, 1, q, p)

        def ends(rows: Callable[[Tensor], Tensor]) -> Tensor:
            gradients = normalize((rows(spine + PROBE * others) - rows(spine)).nan_to_num(0, 0, 0), dim=2)
            ribs = self.quantile * (1 - along.square()).clamp_min(0).sqrt() * (gradients.mT @ others)
            return torch.stack(
                rows(torch.cat([spine + ribs, spine - ribs])).diagonal(0, 2, 3).flatten(0, 1).aminmax(dim=0)
            )

        return (ends(curved) - ends(lambda points: points @ self._jacobian)).nan_to_num(0, 0, 0)

    def _transformed(self, reported: Values) -> Tensor:
        return torch.cat([each.parameter.constraint.scale.free(each.of(reported)) for each in self.rows], 1)
