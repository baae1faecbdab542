"""The rules by which predictions decide among fitted candidates."""

import numpy as np

from leaspy_lib.models.auto.candidates import Candidate, by_bic

LEAST_COVERAGE = 0.935
FAIR_COVERAGE, DEAREST = 0.92, 0.03  # from there on, more coverage is worth at most this share of the score
NO_WORSE = 0.004  # a share of the score that counts as a tie, unless the difference is clear


def ranked(finalists: list[Candidate]) -> list[Candidate]:
    """Best first. All have a hazard, or none has."""
    if len(finalists) < 2:
        return [*finalists]
    best = _best(finalists)
    return [best, *ranked([each for each in finalists if each is not best])]


def relative_losses(finalists: list[Candidate]) -> dict[Candidate, np.ndarray]:
    """Each subject's share of a score that is 1 for the best. With a hazard, forecasts and risks count equally."""
    kinds = [[each.forecasts.losses for each in finalists]]
    if finalists[0].training.blueprint.n_events:
        kinds.append([each.risk_losses for each in finalists])
    scaled = [losses / lowest for losses in map(np.array, kinds) if (lowest := losses.sum(1).min()) > 0]
    return dict(zip(finalists, np.mean(scaled or kinds, 0), strict=True))


def covers(candidate: Candidate, finalists: list[Candidate]) -> bool:
    """Unless its 95% intervals clearly cover too little, while another's cover more."""
    _, coverage, error = candidate.forecasts
    return coverage >= min(LEAST_COVERAGE, 0.95 - 2 * error, max(each.forecasts.coverage for each in finalists) - 0.005)


def best_hazard(hazards: list[Candidate]) -> Candidate:
    """The lowest BIC, unless another's risks are clearly better.

    BIC flatters a hazard on the latest measurements: it sees those taken just before an event, which a prediction must
    imagine. So that one needs both the lowest BIC and clearly better risks.
    """
    likeliest = min(hazards, key=by_bic)
    left = [each for each in hazards if each is likeliest or not _follows_measurements(each)]
    if len(left) == 1:
        return likeliest
    leader = min(left, key=lambda each: each.risk_losses.sum())
    close = [each for each in left if not _clearly_above(each.risk_losses, leader.risk_losses)]
    return min(close, key=lambda each: (_follows_measurements(each), each.bic))


def _best(finalists: list[Candidate]) -> Candidate:
    """Among those whose intervals cover, the best predictor; a tie goes to a clock that tells time, or else a trend."""
    losses = relative_losses(finalists)

    def score(candidate: Candidate) -> float:
        return float(losses[candidate].sum())

    covering = [each for each in finalists if covers(each, finalists)]
    fair = [each for each in finalists if each.forecasts.coverage >= FAIR_COVERAGE]
    if fair and min(map(score, covering)) > (1 + DEAREST) * min(map(score, fair)):
        covering = fair
    leader = min(covering, key=score)
    tied = [
        each
        for each in covering
        if score(each) <= (1 + NO_WORSE) * score(leader) and not _clearly_above(losses[each], losses[leader])
    ]
    return min(tied, key=lambda each: (not each.tells_time, each.has_clock, each.bic))


def _clearly_above(losses: np.ndarray, others: np.ndarray) -> bool:
    """By two standard errors, with each subject counting once."""
    gaps = losses - others
    return bool(gaps.sum() > 2 * np.linalg.norm(gaps - gaps.mean()))


def _follows_measurements(candidate: Candidate) -> bool:
    hazard = candidate.training.blueprint.structure.hazard
    return hazard is not None and hazard.follows_measurements
