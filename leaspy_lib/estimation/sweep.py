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
    keeps: bool = False  # whether the normal approximations are kept until the next refresh
    adapts: bool = False  # whether proposals draw on the prior too. They start afresh unless they learn
    learning: float = 0.0  # the rate at which they do


class Walkers(NamedTuple):
    """What a block's subjects carry from one iteration to the next. All but two are empty until they are needed."""

    mode: Tensor  # (R, D, N)
    chain: Tensor  # (R, D, N), in the unit cube
    root: Tensor  # this and the next three are fields of a `Proposal`
    centre: Tensor  # if it is not the mode
    share: Tensor
    needy: Tensor  # (R, n)
    follow: Tensor  # (R, P, D, N) the regression of the score in the tables on the score in the effects

    @classmethod
    def at(cls, mode: Tensor, chain: Tensor) -> "Walkers":
        return cls(mode, chain, *[mode[..., :0]] * 5)

    @property
    def have_learnt(self) -> bool:
        return self.centre.numel() > 0

    @property
    def proposal(self) -> Proposal:
        share, needy = self.share if self.share.numel() else None, self.needy[0] if self.needy.numel() else None
        return Proposal(self.centre if self.have_learnt else self.mode, self.root, share=share, needy=needy)

    def under(self, around: Proposal) -> "Walkers":
        share = self.share if around.share is None else around.share
        needy = self.needy if around.needy is None else around.needy[None]
        return self._replace(centre=around.centre, root=around.root, share=share, needy=needy)

    def moved(self, shift: Tensor) -> "Walkers":
        """The modes, and the centres as far as they do not stand for the prior."""
        moved = self._replace(mode=self.mode + shift)
        if not self.have_learnt:
            return moved
        return moved._replace(centre=self.centre + (shift * (1 - self.share) if self.share.numel() else shift))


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
    follow, curvature = walkers.follow, None
    if follow.numel():
        walkers = walkers.moved(
            -(change[:, None].float() @ follow.flatten(2)).view_as(walkers.mode).nan_to_num_(0, 0, 0)
        )
    around = walkers.proposal
    if pace.refresh or not follow.numel():
        normal, follow, curvature = _approximate(density, pace, block, walkers.mode)
        walkers = walkers.moved(normal.centre - walkers.mode)
        if walkers.have_learnt and (pace.learning or not pace.adapts):
            around = walkers.proposal
        else:
            around = defended(normal) if pace.adapts else normal
        if pace.adapts or (pace.keeps and not _sharpness(block)):
            walkers = walkers._replace(root=around.root, follow=follow.float())

    points = orbit(walkers.chain, pace.draws, generator)
    draws = draws_at(density, block, around, points)
    score = density.score(draws.z, block)
    weights, log_likelihoods = normalise(score.log_density - draws.log_density)
    chosen = choose(weights, generator)
    walkers = walkers._replace(chain=pick(points, chosen))
    means = score.weighted(weights)
    scores = _with_effects_following(means, follow)
    if pace.adapts:
        walkers = walkers.under(learnt(around, draws, weights, pace.learning) if pace.learning else around)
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
