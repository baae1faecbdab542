"""Predictions from subjects' whole posteriors. Each function answers rows of (subject, age)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.inference.posterior import POSTERIOR_DRAWS, even_sample
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.prediction import quantiles
from leaspy_lib.models.prediction.outlook import Outlook, Paths, Rows, Signal
from leaspy_lib.parts.blocks import Block, Panel, pack
from leaspy_lib.parts.clock import latent_time, time_of
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.joint_density import JointDensity
from leaspy_lib.parts.noise import Additive

RISK_DRAWS = 251  # fewer than for outcomes, since each takes a quadrature
NUMBERS_PER_PASS = {"cpu": 250_000, "cuda": 100_000_000}
FILTER_MEMORY = 8  # how many times more a cell takes, where a filter's beliefs are kept
CROSSING_GRID = np.sinh(np.linspace(-3.2, 4.2, 75))  # in follow-ups after the last visit
NOW, SOON = np.abs(CROSSING_GRID - [[0], [2]]).argmin(1).tolist()

Answer = Callable[[Outlook, Rows], Tensor]


@dataclass(frozen=True)
class Posteriors:
    """Of a cohort whose subjects are event-free until their `exit`, or had their event by the last visit."""

    blueprint: Blueprint
    density: JointDensity
    cohort: ScaledCohort
    draws: int = POSTERIOR_DRAWS
    supposed: Callable[[Panel], Panel] | None = None

    def forecast(
        self, subjects: np.ndarray, ages: np.ndarray, probabilities: Sequence[float], noisy: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Quantiles (V, K, P) on the model's scale, of a new measurement or of the trajectory under it, given no
        terminal event by then; and the chance (V,) of that."""
        terminal = [cause - 1 for cause in self.blueprint.terminal]

        def answer(outlook: Outlook, rows: Rows) -> Tensor:
            weights, chance = rows.weights, rows.weights.new_ones(len(rows.owner))
            if terminal:
                log_weights = weights.log() - outlook.cumulative_hazards(rows)[terminal].sum(0).nan_to_num(1e30)
                weights, chance = log_weights.softmax(1), log_weights.logsumexp(1).exp().clamp_max(1)
            each = [_quantiles(signal, weights, probabilities, noisy) for signal in outlook.signals(rows)]
            return torch.cat([torch.cat(each).transpose(0, 1).flatten(1), chance[:, None]], 1)

        size = len(self.blueprint.outcomes)
        both = self._gather(subjects, ages, answer, size * len(probabilities) + 1, size, self.draws, bool(terminal))
        return both[:, :-1].reshape(len(ages), size, len(probabilities)), both[:, -1]

    def risks(self, subjects: np.ndarray, ages: np.ndarray, probabilities: Sequence[float]) -> np.ndarray:
        """(V, 1 + L, 1 + P): the posterior mean and quantiles of survival and of each cause's incidence."""

        def answer(outlook: Outlook, rows: Rows) -> Tensor:
            draws = outlook.incidence(rows).expand(-1, *rows.weights.shape)
            columns = [(draws * rows.weights).sum(2, keepdim=True).clamp(0, 1)]
            if probabilities:
                columns.append(quantiles.of_weighted(draws, rows.weights, probabilities))
            return torch.cat(columns, 2).transpose(0, 1).flatten(1)

        shape = 1 + self.blueprint.n_events, 1 + len(probabilities)
        cost = shape[0] * (40 if self.blueprint.association else 1)
        return self._gather(subjects, ages, answer, shape[0] * shape[1], cost, RISK_DRAWS, True).reshape(-1, *shape)

    def latent_times(self, probabilities: Sequence[float]) -> np.ndarray:
        """(N, P): quantiles of r at the last visit."""

        def answer(outlook: Outlook, rows: Rows) -> Tensor:
            factor = self.density.measurements[0]
            latent = latent_time(rows.z, factor.chain.timed(factor.values, rows.when))
            return quantiles.of_weighted(latent[0, :1, 0], rows.weights, probabilities)[0]

        return self._for_everyone(answer, len(probabilities))

    def crossing_ages(self, name: str, value: float, probabilities: Sequence[float]) -> np.ndarray | None:
        """(N, P): quantiles of the age at which an outcome's trajectory reaches `value`; None if no trajectory can."""
        row = self.blueprint.engine_names.index(name)
        factor = next(each for each in self.density.measurements if row < each.chain.outcomes.stop)
        chain, values, k = factor.chain, factor.values, row - factor.chain.outcomes.start
        threshold = chain.threshold(values, value)
        line, curve = self.blueprint.structure.line, self.blueprint.curve
        if line and curve and set(chain.names) <= {*line.names, *curve.names, *chain.law.names}:
            link = threshold if chain.law.top else curve.link(threshold, **curve.own(values))

            def exactly(outlook: Outlook, rows: Rows) -> Tensor:
                ages = time_of(line.latent_at(link, values, rows.z), rows.z, rows.when) + rows.when.subjects.anchor
                return quantiles.of_weighted(ages[0, k], rows.weights, probabilities)[0]

            return self._for_everyone(exactly, len(probabilities)) if link[0, k].isfinite() else None

        def chance(outlook: Outlook, rows: Rows) -> Tensor:
            _, mean, spread = next(each for each in outlook.signals(rows) if each.factor is factor)
            excess = (mean - threshold) / (1e-12 if spread is None else spread.sqrt().clamp_min(1e-12))
            above = (torch.special.ndtr(excess[0, k, 0]) * rows.weights).sum(1)
            typical = chain.signal(values, torch.zeros_like(rows.z[..., :1]), rows.when)[0, k, 0, :, 0]
            return torch.stack([above, typical.expand_as(above)], 1)

        if not threshold[0, k].isfinite():
            return None
        ages = self.cohort.last_times[:, None] + self.blueprint.scales.follow_up * CROSSING_GRID
        subjects = np.arange(len(ages)).repeat(len(CROSSING_GRID))
        both = self._gather(subjects, ages.ravel(), chance, 2, len(self.blueprint.outcomes), self.draws, False)
        above, typical = both.T.reshape(2, *ages.shape)
        past = np.where(typical[:, [SOON]] >= typical[:, [NOW]], above, 1 - above)
        usual, opposite = (quantiles.of_crossings(ages, each, NOW, [*probabilities, 0.5]) for each in (past, 1 - past))
        # A trajectory goes the way of a typical one, unless only the other way gives a crossing after the first visit.
        turned = np.isinf(usual[:, -1]) & np.isfinite(opposite[:, -1]) & (opposite[:, -1] > self.cohort.first_times)
        return np.where(turned[:, None], opposite, usual)[:, :-1]

    def _for_everyone(self, answer: Answer, width: int) -> np.ndarray:
        size = len(self.blueprint.outcomes)
        return self._gather(np.arange(len(self.cohort)), self.cohort.last_times, answer, width, size, self.draws, False)

    def _gather(
        self,
        subjects: np.ndarray,
        ages: np.ndarray,
        answer: Answer,
        width: int,
        cost: int,
        draws: int,
        with_events: bool,
    ) -> np.ndarray:
        """Every row's `answer`, which is `width` numbers and takes about `cost` for each draw."""
        density, device, answers = self.density, self.density.device, np.empty((len(subjects), width))
        wanted, subject_of_row = np.unique(subjects, return_inverse=True)
        by_subject = np.lexsort((ages, subject_of_row))
        starts = np.searchsorted(subject_of_row[by_subject], np.arange(len(wanted) + 1))
        cohort = self.cohort if len(wanted) == len(self.cohort) else self.cohort.take(wanted)
        paths = self._paths(draws) if with_events else None
        filtered = bool(paths) or any(each.chain.deviations for each in density.measurements)
        copies = draws if density.n_effects or paths else quantiles.POINTS
        size = max(NUMBERS_PER_PASS[device.type] // (copies * cost), 1)

        def answer_for(block: Block) -> None:
            _, folded, weights = even_sample(density, block, draws)
            z = density.unfold(folded, block)
            for panel in block.panels:
                first, last = starts[block.positions[panel.subjects]], starts[block.positions[panel.subjects] + 1]
                asked = (
                    torch.from_numpy(ages[by_subject[np.stack([first, last - 1])]]).to(device)
                    - panel.when.subjects.anchor
                )
                since = (
                    torch.from_numpy(cohort.exit[block.positions[panel.subjects]]).to(device)
                    - panel.when.subjects.anchor
                )
                outlook = Outlook(
                    density,
                    panel,
                    z[..., panel.subjects],
                    weights[0, :, panel.subjects],
                    since[None],
                    asked,
                    paths,
                    self.supposed,
                )
                counts = last - first
                owners = np.repeat(np.arange(len(counts)), counts)
                rows = by_subject[np.arange(len(owners)) + (first - counts.cumsum() + counts)[owners]]
                for some in (slice(at, at + size) for at in range(0, len(rows), size)):
                    asked_rows = outlook.rows(
                        *(torch.from_numpy(each).to(device) for each in (owners[some], ages[rows[some]]))
                    )
                    answers[rows[some]] = answer(outlook, asked_rows).cpu().numpy()

        if len(wanted):
            dtype = torch.float32 if density.n_effects or paths else torch.float64
            list(
                for_each_block(
                    answer_for, pack(cohort, device, dtype, FILTER_MEMORY if filtered and copies == draws else 1)
                )
            )
        return answers

    def _paths(self, draws: int) -> Paths | None:
        if not (self.density.events and self.density.events.hazard.follows_measurements):
            return None
        confined = np.isin(self.blueprint.engine_names, self.blueprint.confined)
        return Paths(draws, self.blueprint.scales.visit_interval, np.where(confined, [[0], [1]], [[-np.inf], [np.inf]]))


def _quantiles(signal: Signal, weights: Tensor, probabilities: Sequence[float], noisy: bool) -> Tensor:
    """(K, V, P). The posterior, the noise and the deviations each take one coordinate of an even lattice."""
    (factor, mean, spread), chain = signal, signal.factor.chain
    values, law = factor.values, chain.law
    first, second, third = quantiles.lattice(weights)
    mean = mean.expand(-1, -1, -1, *weights.shape[:1], -1)
    exact = mean.shape[-1] == 1
    if not exact:
        chosen = quantiles.evenly(mean[0, :, 0], weights)[None, :, None]
        spread = spread if spread is None or spread.shape[-1] == 1 else spread.expand_as(mean).gather(4, chosen)
        mean = mean.gather(4, chosen)
    else:
        third = first
    if not noisy:
        points = (
            mean if spread is None else quantiles.sort(torch.addcmul(mean, spread.sqrt(), torch.special.ndtri(second)))
        )
        return chain.trajectory(values, quantiles.at(points, probabilities, exact))[0, :, 0]
    if spread is not None and isinstance(law, Additive):
        points = law.blurred_quantile(second, torch.special.ndtri(third), mean, spread, law.own(values))
    else:
        points = law.quantile(second, mean, **law.own(values))
    return chain.restored(values, quantiles.at(quantiles.sort(points), probabilities, exact and not law.top))[0, :, 0]
