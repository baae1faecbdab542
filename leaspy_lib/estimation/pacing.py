"""How much work each iteration of a fit does."""

from leaspy_lib.estimation.step import MOMENTUM, State
from leaspy_lib.estimation.sweep import Pace
from leaspy_lib.estimation.window import Window

CLIMBING, AVERAGING_DRAWS, NOISY_DRAWS = Pace(draws=17), 31, 127
PREPARED_DRAWS, HARD_DRAWS, HARD_SHARE = 19, 61, 0.08
CALM_GAIN, LASTING = 0.01, 2000  # for each subject; and the subjects who add an iteration between refreshes
# For proposals that adapt:
FAR_GAIN, FAR_DRAWS, LONGEST_FAR = 5, 11, 8
REFRESH_EVERY, LEARNING = 4, 0.4


def plain_pace(state: State, window: Window, averaged: int | None, n_subjects: int) -> Pace:
    """After `averaged` iterations of the average. The less θ moves for each subject, the longer proposals last."""
    draws, momentum = _effort(state, window, averaged)
    if state.walkers[0].have_learnt:  # prepared proposals need fewer draws, unless many subjects are far from normal
        if sum(each.needy.numel() for each in state.walkers) > HARD_SHARE * n_subjects:
            draws = max(draws, HARD_DRAWS)
        elif not window.long_enough:
            draws = min(draws, PREPARED_DRAWS)
    near = (state.reach == 1) & (state.expected_gain < CALM_GAIN * n_subjects)
    calm = bool(state.settled | (near & (state.log_likelihood.isfinite() | state.walkers[0].have_learnt)))
    due = averaged is not None and (averaged + 1) % (3 + n_subjects // LASTING) == 0
    return Pace(draws, calm, not calm or due or not state.walkers[0].follow.numel(), momentum, keeps=True)


def adaptive_pace(state: State, window: Window, done: int, averaged: int | None) -> Pace:
    far = float(state.expected_gain) > FAR_GAIN + state.theta.shape[1] / 5
    if done < 2 or (far and done < LONGEST_FAR):  # later, the noise of so few draws would itself keep the gain high
        return Pace(FAR_DRAWS, calm=done > 2, adapts=True)
    draws, momentum = _effort(state, window, 0 if averaged is None and done > 2 * LONGEST_FAR else averaged)
    refresh = far or done % REFRESH_EVERY == 0 or not state.walkers[0].have_learnt
    return Pace(
        min(draws, HARD_DRAWS),
        True,
        refresh,
        momentum,
        adapts=True,
        learning=LEARNING / (1 + max(averaged or 0, 0) / 5),
    )


def _effort(state: State, window: Window, averaged: int | None) -> tuple[int, float]:
    """Few draws on the way up, and more for the average. If that is slow to converge, momentum and then more draws."""
    if averaged is None:
        return CLIMBING.draws, 0.0
    noisy = window.length >= 12 and window.noise * window.length > 10 * window.noise_allowed
    return NOISY_DRAWS if noisy else AVERAGING_DRAWS, MOMENTUM if state.settled and averaged > 5 else 0.0
