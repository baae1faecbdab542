"""Predictions from subjects' whole posteriors. Each function answers rows of (subject, age)."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from leaspy_lib.estimation.posterior import POSTERIOR_DRAWS, even_sample
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.parts.blocks import Block, Cohort, pack
from leaspy_lib.parts.effects import SOURCES, TAU
from leaspy_lib.parts.population import Population

POINTS, STRIDE = 610, 377  # Fibonacci numbers: an even lattice over trajectory and noise together
RISK_DRAWS = 251  # fewer than for outcomes, since each takes a quadrature
NUMBERS_PER_PASS = {"cpu": 250_000, "cuda": 100_000_000}

Answer = Callable[[np.ndarray, Tensor, Tensor], Tensor]


def over_posteriors(
    population: Population, cohort: Cohort, subjects: np.ndarray, answer: Answer, shape: Sequence[int], draws: int
) -> np.ndarray:
    """Gather `answer(rows, effects (V, D, M), weights (V, M))`, which is shaped (V, *shape), for every row."""
    device, answers = population.effects.table.device, np.empty((len(subjects), *shape))
    wanted, subject_of_row = np.unique(subjects, return_inverse=True)
    by_subject = np.argsort(subject_of_row, kind="stable")
    starts = np.searchsorted(subject_of_row[by_subject], np.arange(len(wanted) + 1))
    size = max(NUMBERS_PER_PASS[device.type] // (draws * shape[0]), 1)

    def answer_for(block: Block) -> None:
        _, z, weights = even_sample(population, block, draws)
        effects, weights = _subjects_first(population.individual(z, block)[0]), _subjects_first(weights[0]).double()
        weights /= weights.sum(1, keepdim=True)
        counts = starts[block.subjects + 1] - starts[block.subjects]
        owners = np.repeat(np.arange(len(counts)), counts)
        rows = by_subject[np.arange(len(owners)) + (starts[block.subjects] - counts.cumsum() + counts)[owners]]
        for first in range(0, len(rows), size):
            some, whose = rows[first : first + size], torch.from_numpy(owners[first : first + size]).to(device)
            answers[some] = answer(some, effects[whose], weights[whose]).cpu().numpy()

    if len(wanted):
        asked = cohort if len(wanted) == len(cohort) else cohort.take(wanted)
        list(for_each_block(answer_for, pack(asked, device, torch.float32)))
    return answers


def outcome_quantiles(
    population: Population,
    cohort: Cohort,
    subjects: np.ndarray,
    times: np.ndarray,
    probabilities: Sequence[float],
    noisy: bool,
) -> np.ndarray:
    """(V, K, P) on the model's scale, of a new measurement or of the trajectory under it."""
    lines = population.lines
    paired = (torch.arange(POINTS, device=lines.device, dtype=lines.dtype) * STRIDE % POINTS + 0.5) / POINTS

    def answer(rows: np.ndarray, effects: Tensor, weights: Tensor) -> Tensor:
        links = _evenly_weighted(population.links(effects, lines.new_tensor(times[rows])), weights)
        if not noisy:
            return population.trajectories(_at(links, probabilities))
        return _at(_sorted(population.measurements(links, paired[None])), probabilities)

    return over_posteriors(population, cohort, subjects, answer, (lines.shape[1], len(probabilities)), POSTERIOR_DRAWS)


def crossing_ages(
    population: Population, cohort: Cohort, outcome: int, link: float, probabilities: Sequence[float]
) -> np.ndarray:
    """(N, P): quantiles of the age at which an outcome's line reaches `link`."""
    line = population.lines[0, outcome]

    def answer(rows: np.ndarray, effects: Tensor, weights: Tensor) -> Tensor:
        latent = (link - line[-1] - line[1:-1] @ effects[:, SOURCES]) / line[0]
        ages = effects[:, TAU] + latent * (-effects[:, 0]).exp()
        return _at(_evenly_weighted(ages[:, None], weights), probabilities)

    return over_posteriors(
        population, cohort, np.arange(len(cohort)), answer, (1, len(probabilities)), POSTERIOR_DRAWS
    )[:, 0]


def incidence(
    population: Population, effects: Tensor, covariates: np.ndarray, since: np.ndarray, until: np.ndarray
) -> Tensor:
    """Survival and each cause's incidence (V, 1 + L, M) for given effects (V, D, M), between two ages."""
    assert population.events
    log_risk = population.events.log_risk(effects[:, SOURCES].permute(1, 2, 0)[None], effects.new_tensor(covariates.T))
    start, end = (
        effects[:, :1].exp() * (effects.new_tensor(ages)[:, None, None] - effects[:, TAU, None])
        for ages in (since, until)
    )
    return population.events.incidence(log_risk[0].permute(2, 0, 1).contiguous(), start, end)


def risks(
    population: Population, cohort: Cohort, subjects: np.ndarray, times: np.ndarray, probabilities: Sequence[float]
) -> np.ndarray:
    """(V, 1 + L, 1 + P): the posterior mean and quantiles of `incidence`, from the age that `cohort` is censored at."""
    assert population.events

    def answer(rows: np.ndarray, effects: Tensor, weights: Tensor) -> Tensor:
        draws = incidence(
            population, effects, cohort.covariates[subjects[rows]], cohort.exit[subjects[rows]], times[rows]
        )
        mean = (draws @ weights[..., None]).clamp(0, 1)
        return torch.cat([mean, _at(_evenly_weighted(draws, weights), probabilities)], 2) if probabilities else mean

    return over_posteriors(
        population, cohort, subjects, answer, (1 + population.events.table.shape[1], 1 + len(probabilities)), RISK_DRAWS
    )


def as_of_last_visit(cohort: Cohort) -> Cohort:
    """Without what happened after each subject's last visit."""
    last = cohort.times[cohort.starts[1:] - 1]
    return replace(cohort, exit=np.minimum(cohort.exit, last), cause=cohort.cause * (cohort.exit <= last))


def _subjects_first(values: Tensor) -> Tensor:
    """As a matrix, which PyTorch transposes several times faster than a stack of them."""
    return values.flatten(0, -2).T.contiguous().view(-1, *values.shape[:-1])


def _evenly_weighted(draws: Tensor, weights: Tensor) -> Tensor:
    """POINTS increasing values of equal weight, from draws (V, K, M) with weights (V, M)."""
    order = draws.argsort(-1) if draws.is_cuda else torch.from_numpy(draws.numpy().argsort(-1))
    reached = weights[:, None].expand_as(draws).gather(2, order).cumsum_(2).mul_(POINTS).add_(0.5).long()
    passed = order.new_zeros(*draws.shape[:2], POINTS + 1).scatter_add_(2, reached, order.new_ones(()).expand_as(order))
    return draws.gather(2, order.gather(2, passed[..., :-1].cumsum(2)))


def _sorted(values: Tensor) -> Tensor:
    """On a CPU, NumPy sorts several times faster than PyTorch."""
    return values.sort().values if values.is_cuda else torch.from_numpy(np.sort(values.numpy()))


def _at(increasing: Tensor, probabilities: Sequence[float]) -> Tensor:
    return increasing[..., [min(int(probability * POINTS), POINTS - 1) for probability in probabilities]]
