"""Proportional hazards on what the outcomes show: the classical joint model."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch
from numpy.polynomial.legendre import Legendre, leggauss
from torch import Tensor

from leaspy_lib.parts.chain import Chain
from leaspy_lib.parts.clock import When
from leaspy_lib.parts.constants import along_columns, constant
from leaspy_lib.parts.constraints import POSITIVE
from leaspy_lib.parts.hazards.baselines import Baseline
from leaspy_lib.parts.hazards.hazard import LARGEST_LOG_HAZARD, Exposure, Hazard, Visits, as_of
from leaspy_lib.parts.noise.law import first_draw
from leaspy_lib.parts.parameter import Axis, Parameter, Shown, Values
from leaspy_lib.parts.part import Glance
from leaspy_lib.parts.splines import weighted_sum

VALUE, SLOPE, LATEST = "value", "slope", "latest"
MEANINGS = {VALUE: "the current value", SLOPE: "the current slope", LATEST: "the latest measurement"}
NODES_IN_ALL, NODES_IN_A_PIECE, SIMULATED_PIECES = 10, 3, 6


@dataclass(frozen=True, eq=False)
class Association(Hazard):
    """h_l(t) = λ_l h0_l(t) exp(α_l·m(t) + γ_l·x).

    m holds the current values or slopes of the chosen outcomes' trajectories, with their personal levels and slopes, or
    their latest measurements. Values count from `centres`. Users see α for one of the outcome's own `units`.
    """

    baseline: Baseline
    outcomes: Axis
    chosen: dict[str, np.ndarray]  # by kind, (K,)
    chains: tuple[Chain, ...]  # those with an outcome whose value or slope is chosen
    centres: tuple[float, ...]
    spreads: np.ndarray  # (K,)
    units: np.ndarray  # (K,) on the model's scale
    follow_up: float

    @cached_property
    def uses(self) -> list[str]:
        mean_parts = (part for chain in self.chains for part in chain.parts if part is not chain.deviations)
        return list(dict.fromkeys([*self.names, *(name for part in mean_parts for name in part.names)]))

    @property
    def follows_measurements(self) -> bool:
        return LATEST in self.chosen

    def parameters(self) -> list[Parameter]:
        slopes = [
            Parameter(
                f"alpha_{kind}",
                f"Factor on hazard, per unit of {MEANINGS[kind]}",
                rows=self.causes,
                columns=self.outcomes,
                step=(self.follow_up if kind == SLOPE else 1) / self.spreads,
                free=chosen,
                absent="inside",
            )
            for kind, chosen in self.chosen.items()
        ]
        level = Parameter("baseline_hazard", "Hazard amid the events, at average values", POSITIVE, rows=self.causes)
        return [level, *self.baseline.parameters(), *slopes, *self.covariate_effects()]

    def reported(self) -> list[Parameter]:
        renamed = {f"alpha_{kind}": kind for kind in self.chosen}
        return [
            each
            if (kind := renamed.get(each.name)) is None
            else replace(
                each, name=f"{kind}_association", shown=Shown(f"{kind}_hazard_ratio".removeprefix("value_"), torch.exp)
            )
            for each in self.parameters()
        ]

    def report(self, values: Values) -> Values:
        return {f"{kind}_association": values[f"alpha_{kind}"] * torch.from_numpy(self.units) for kind in self.chosen}

    def adopt(self, values: Values) -> Values:
        return {f"alpha_{kind}": values[f"{kind}_association"] / torch.from_numpy(self.units) for kind in self.chosen}

    def guess(self, values: Values, glance: Glance) -> Values:
        cohort = glance.cohort
        counts = np.bincount(cohort.cause, minlength=self.causes.size + 1)[1:, None] + 0.5
        rates = counts / ((cohort.exit - cohort.first_times).clip(min=0).sum() + self.follow_up)
        return {"baseline_hazard": torch.from_numpy(rates).expand_as(values["baseline_hazard"])}

    def log_hazard(self, values: Values, z: Tensor, when: When) -> Tensor:
        fixed = (self.covariate_risk(values, when) + values["baseline_hazard"].log()).to(z.dtype)
        total = fixed + self.baseline.log_hazard(values, when.elapsed - self.baseline.origin(when))
        centres = along_columns(self.centres, z)[:, None]
        if when.latest is not None and LATEST in self.chosen:
            total = weighted_sum(values["alpha_latest"], (when.latest - centres).nan_to_num(0), total)
        for chain in self.chains:
            own, rows = (
                {name: values[name][:, chain.outcomes] for name in chain.names if name in values},
                chain.outcomes,
            )

            def trajectories(shift: float, chain: Chain = chain, own: Values = own) -> Tensor:
                return chain.trajectory(own, chain.signal(own, z, when.at(when.elapsed + shift)))[:, None]

            if VALUE in self.chosen:
                total = weighted_sum(values["alpha_value"][:, :, rows], trajectories(0) - centres[rows], total)
            if SLOPE in self.chosen:
                wait = self.follow_up / 100
                slopes = (trajectories(wait) - trajectories(-wait)) / (2 * wait)
                total = weighted_sum(values["alpha_slope"][:, :, rows], slopes, total)
        return total.clamp(-60, LARGEST_LOG_HAZARD)

    def accumulated(self, values: Values, z: Tensor, when: When, edges: Tensor) -> Tensor:
        times, widths = _nodes(edges, NODES_IN_A_PIECE)
        return (self.log_hazard(values, z, when.at(times)).exp() * widths).unflatten(2, (-1, NODES_IN_A_PIECE)).sum(3)

    def exposure(self, values: Values, z: Tensor, history: When, span: Tensor, observed: Tensor) -> Exposure:
        """By Gauss's rule, on each piece between visits if something changes at them. It is a Poisson likelihood."""
        end, start = span[:1], span[1:].maximum(self.baseline.origin(history))
        end = end.maximum(start)
        if history.latest is None and history.covariates is None:
            times, widths = _nodes(torch.cat([start, end]), NODES_IN_ALL, closed=True)
            when = history.at(times)
        else:
            times, widths = _nodes(torch.cat([start, history.elapsed[1:].clamp(start, end), end]), NODES_IN_A_PIECE)
            before_end = as_of(history, end - 1e-5 * self.follow_up)
            covariates, latest = (
                None if each is None else torch.cat([each.repeat_interleave(NODES_IN_A_PIECE, 1), last], 1)  # type: ignore[list-item]
                for each, last in ((history.covariates, before_end.covariates), (history.latest, before_end.latest))
            )
            when = history._replace(elapsed=torch.cat([times, end]), covariates=covariates, latest=latest)
        log_hazard = self.log_hazard(values, z, when)
        at_nodes, at_end = log_hazard[:, :, : len(times)], log_hazard[:, :, -1:]
        expected = at_nodes.exp() * widths
        return Exposure(expected.sum(2, keepdim=True), at_end, at_nodes * first_draw(expected.detach()).sqrt())

    def first_event(self, values: Values, z: Tensor, visits: Visits, delayed: bool, exponential: Tensor) -> Tensor:
        """The cumulative hazard is taken as linear within short pieces of each wait for the next visit."""
        (when, starts), device = visits, z.device
        owner = torch.from_numpy(np.repeat(np.arange(len(starts) - 1), np.diff(starts))).to(device)
        first = torch.from_numpy(starts[:-1]).to(device)
        waits = (when.elapsed.roll(-1, -1) - when.elapsed) * (owner.roll(-1) == owner).logical_and(
            when.elapsed.roll(-1, -1) > when.elapsed
        )
        edges = when.elapsed + waits * torch.linspace(0, 1, SIMULATED_PIECES + 1, device=device)[:, None, None]
        pieces = (
            self.accumulated(values, z[..., owner], when, edges)[0, :, :, 0].mT.flatten(1).clamp_max(1e3)
        )  # (L, V × pieces)
        before = pieces.cumsum(1) - pieces
        wanted = before[:, first * SIMULATED_PIECES] + exponential
        piece = torch.searchsorted(before, wanted) - 1
        share = (wanted - before.gather(1, piece)) / pieces.gather(1, piece)
        visit = piece // SIMULATED_PIECES
        time = when.elapsed[0, 0, visit] + waits[0, 0, visit] * (piece % SIMULATED_PIECES + share) / SIMULATED_PIECES
        return time.where((owner[visit] == owner[first]) & (share <= 1), torch.inf)


def _nodes(edges: Tensor, count: int, closed: bool = False) -> tuple[Tensor, Tensor]:
    """Gauss's nodes and weights in each piece, crowded towards its start, where a Weibull hazard may be infinite."""
    places, weights = (constant(each, edges.dtype, edges.device)[:, None, None] for each in _rule(count, closed))
    widths = edges.diff(dim=0)[:, None]
    return (edges[:-1, None] + widths * places).flatten(0, 1), (widths * weights).flatten(0, 1)


@cache
def _rule(count: int, closed: bool) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """A `closed` one is Radau's. With a node at the end, a hazard that leaps just before each event pays for it."""
    roots, weights = leggauss(count)
    if closed:
        roots = (Legendre.basis(count - 1) - Legendre.basis(count)).roots().astype(float)
        weights = (1 + roots) / (count * Legendre.basis(count - 1)(roots)) ** 2
    unit = (roots + 1) / 2
    return tuple((unit**2).tolist()), tuple((weights * unit).tolist())
