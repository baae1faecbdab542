"""One block's share of an iteration: move the chains, and sum the score and the information."""

from typing import NamedTuple

import torch
from torch import Tensor

from leaspy_lib.estimation.modes import climb, covariance_root
from leaspy_lib.estimation.proposals import defended, draws_at, learnt
from leaspy_lib.estimation.sampler import Proposal, choose, normalise, orbit, pick
from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.factor import block_diagonal
from leaspy_lib.parts.joint_density import Derivatives, JointDensity

LINGERING = 0.7  # the weight of a single draw at which a proposal has failed its subject
SHARP_CELLS = 400  # of a subject; with each doubling beyond, its mode needs one more step to keep up with θ


class Pace(NamedTuple):
    """How much work an iteration does."""

    draws: int
    calm: bool = False  # whether the modes move so little that one step keeps up with them
    refresh: bool = True  # whether to move the modes, and work the curvature out anew
    momentum: float = 0.0
    learning: float | None = None  # the rate at which proposals adapt; None for the normal approximations alone
    keeps: bool = False  # whether those approximations are kept until the next refresh


class Walkers(NamedTuple):
    """What a block's subjects carry from one iteration to the next. The last four are empty until they are needed."""

    mode: Tensor  # (R, D, N)
    chain: Tensor  # (R, D, N), in the unit cube
    centre: Tensor  # the fields of a `Proposal`
    root: Tensor
    share: Tensor
    follow: Tensor  # (R, P, D, N) the regression of the score in the tables on the score in the effects

    @property
    def adapt(self) -> bool:
        return self.share.numel() > 0

    def following(self, change: Tensor) -> "Walkers":
        """Where the modes go, to first order, when the tables change."""
        if not self.follow.numel():
            return self
        shift = -(change[:, None].float() @ self.follow.flatten(2)).view_as(self.mode).nan_to_num_(0, 0, 0)
        if self.adapt:
            return self._replace(mode=self.mode + shift, centre=self.centre + shift * (1 - self.share))
        return self._replace(mode=self.mode + shift)

    @classmethod
    def at(cls, mode: Tensor, chain: Tensor) -> "Walkers":
        return cls(mode, chain, *[mode[..., :0]] * 4)


class Sums(NamedTuple):
    log_likelihood: Tensor  # (R,)
    lingering: Tensor  # (R,) the subjects whose weight rests on nearly one draw
    score: Tensor  # (R, P)
    # If it is due, (3, R, P, P): Gauss–Newton's curvature once every subject's effects have followed the tables; the
    # outer products of the subjects' scores; and the variance of the score over the posteriors.
    information: Tensor


def sweep(
    density: JointDensity, pace: Pace, change: Tensor, block: Block, walkers: Walkers, generator: torch.Generator
) -> tuple[Walkers, Sums]:
    """The tables have made this `change` (R, P) since the walkers last moved."""
    adapts, curvature, walkers = pace.learning is not None, None, walkers.following(change)
    around, follow = Proposal(walkers.mode, walkers.root), walkers.follow
    if walkers.adapt:
        around = Proposal(walkers.centre, walkers.root, share=walkers.share)
    if pace.refresh or not follow.numel():
        laplace, follow, curvature = _approximate(density, pace, block, walkers.mode)
        if pace.learning and walkers.adapt:
            around = around._replace(centre=around.centre + (laplace.centre - walkers.mode) * (1 - walkers.share))
        else:
            around = defended(laplace) if adapts else laplace
        walkers = walkers._replace(mode=laplace.centre)
        if pace.keeps and not _sharpness(block):
            walkers = walkers._replace(root=laplace.root, follow=follow.float())

    points = orbit(walkers.chain, pace.draws, generator)
    draws = draws_at(density, block, around, points)
    score = density.score(draws.z, block)
    weights, log_likelihoods = normalise(score.log_density - draws.log_density)
    chosen = choose(weights, generator)
    walkers = walkers._replace(chain=pick(points, chosen))
    means = score.weighted(weights)
    scores = _with_effects_following(means, follow)
    if adapts:
        around = learnt(around, draws, weights, pace.learning) if pace.learning else around
        walkers = walkers._replace(centre=around.centre, root=around.root, share=around.share, follow=follow.float())  # type: ignore[arg-type]
    sums = log_likelihoods.sum(1, dtype=torch.float64), (weights.amax(1) > LINGERING).sum(1), scores.sum(2)
    if curvature is None:
        return walkers, Sums(*sums, scores.new_empty(0))
    wobble = _with_effects_following(Derivatives(*map(torch.sub, score.at(chosen), means)), follow)
    return walkers, Sums(*sums, torch.stack([curvature, scores @ scores.mT, wobble @ wobble.mT]))


def _approximate(
    density: JointDensity, pace: Pace, block: Block, mode: Tensor
) -> tuple[Proposal, Tensor, Tensor | None]:
    """The normal approximations, the regression `follow`, and if it is due the curvature in the tables.

    With the precision (L Lᵀ)⁻¹ of the effects and their cross term C with the tables, the regression is C L Lᵀ, and the
    curvature is the tables' own less (C L)(C L)ᵀ.
    """
    guide = density.guide
    for _ in range((not pace.calm) + _sharpness(block)):
        mode = climb(guide, mode, block)[0]
    mode, root, curvature = climb(guide, mode, block, with_table=guide is density, moves=pace.refresh)
    laplace = Proposal(mode, root)
    if guide is not density:
        curvature = density.curvature(mode, block, with_table=True)
        root, _ = covariance_root(curvature.precision)
    cross = torch.cat(curvature.cross, 1)
    coupling = cross[:, :, :1] * root[:, None, 0]
    for effect in range(1, root.shape[1]):
        coupling[:, :, effect:].addcmul_(cross[:, :, effect, None], root[:, None, effect, effect:])
    follow = coupling[:, :, -1:] * root[:, None, :, -1]
    for column in range(root.shape[1] - 1):
        follow[:, :, : column + 1].addcmul_(coupling[:, :, column, None], root[:, None, : column + 1, column])
    if not pace.refresh:
        return laplace, follow, None
    rows = coupling.flatten(2)
    information, start = (rows @ rows.mT).neg_(), 0
    for own in (block_diagonal(each()) for each in curvature.own):
        stop = start + own.shape[1]
        information[:, start:stop, start:stop] += own
        start = stop
    return laplace, follow, information


def _sharpness(block: Block) -> int:
    return (max(panel.values[..., 0].numel() for panel in block.panels) // SHARP_CELLS).bit_length()


def _with_effects_following(score: Derivatives, follow: Tensor) -> Tensor:
    """The score in the tables (R, P, N), less its regression on the score in the effects.

    That one has mean zero, so this changes no expectation. It removes nearly all the Monte Carlo noise.
    """
    by_table = score.by_table.to(torch.float64, copy=True)
    for column, by_effect in zip(follow.unbind(2), score.by_effect[:, :, None].unbind(1), strict=True):
        by_table.addcmul_(column, by_effect, value=-1)
    return by_table.nan_to_num_(0, 0, 0)
