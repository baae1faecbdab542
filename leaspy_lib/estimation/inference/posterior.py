"""Subjects' posteriors under fixed parameters: modes and weighted samples.

Nothing here is left to chance, or to the company that a subject keeps in its block.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from leaspy_lib.errors import InputError
from leaspy_lib.estimation.modes import climb, covariance_root, line_search, newton_step
from leaspy_lib.estimation.proposals import Draws, defended, draws_at, learnt
from leaspy_lib.estimation.sampler import Proposal, normalise, shifted
from leaspy_lib.parts.blocks import Block
from leaspy_lib.parts.clock import STAGE, XI
from leaspy_lib.parts.joint_density import JointDensity

SCOUTING_CLIMBS, MOST_NEWTON_STEPS = 3, 60
NEWTON_LENGTHS = (0.0, 1.0, 2.0, 0.4, 0.1, 0.01)
POSTERIOR_DRAWS = 509
WIDENINGS = (1.5, 1.0)
NEEDY, FAR_REACH, DEFENCES = 2.5, 1.6, 3  # the draws that one effective draw takes, or a widening, that mark a failure
LATTICE_SIZES = (3, 5, 7, 11, 17, 31, 61, 127, 251, 509, 1021)  # primes


class Sample(NamedTuple):
    block: Block
    z: Tensor  # (1, D, M, N) in sampling coordinates
    weights: Tensor  # (1, M, N)


def no_effects(block: Block, runs: int = 1) -> Tensor:
    """The one draw of a model that has nothing to sample."""
    return block.at_risk.new_zeros(runs, 0, 1, len(block.positions))


def lattice_size(wanted: float, fewest: int) -> int:
    return max(size for size in LATTICE_SIZES if size <= max(wanted, fewest))


def find_modes(density: JointDensity, block: Block, tolerance: float) -> Tensor:
    """The highest mode (1, D, N) found from several starts, to within `tolerance` of its log density."""
    if not density.n_effects:
        return no_effects(block)[:, :, 0]
    centre, height = _scout(density, block)
    moving = torch.ones_like(height, dtype=torch.bool)
    for _ in range(MOST_NEWTON_STEPS):
        step = _newton_step(density, centre, block)
        reached, new_height = line_search(density, centre, step, block, NEWTON_LENGTHS)
        centre = reached.where(moving[:, None], centre)
        moving, height = moving & (new_height - height > tolerance), new_height
        if not moving.any():
            break
    require_possible(height)
    return centre


def proposal(density: JointDensity, block: Block) -> Proposal:
    """The normal approximation at the mode, corrected twice by sampling."""
    guide = density.guide
    centre, _ = _scout(guide, block)
    for _ in range(SCOUTING_CLIMBS):
        centre, root, _ = climb(guide, centre, block)
    return corrected(density, block, Proposal(centre, root), WIDENINGS)


def corrected(density: JointDensity, block: Block, normal: Proposal, widenings: tuple[float, ...]) -> Proposal:
    """It starts too wide, because where a curve is flat the posterior reaches far to one side of its mode."""
    points = _even_points(density, block, lattice_size(2.5 * density.n_effects**2, 61))
    around, inefficiency = normal, normal.centre.new_zeros(())
    for widening in widenings:
        sample, _ = weigh(density, block, around.widened(widening), points)
        around = learnt(around, Draws(sample.z, sample.weights), sample.weights)
        inefficiency = inefficiency.maximum(sample.weights[0].square().sum(0) / widening**2)
    needy = ~(inefficiency * points.shape[2] < NEEDY * 1.1**density.n_effects) | (
        _reach(around, normal.root) > FAR_REACH
    )
    return _with_defence(density, block, around, needy) if needy.any() else around


def _reach(around: Proposal, at_mode: Tensor) -> Tensor:
    """How many times wider than at the mode the posterior has turned out along its first effects, (N,)."""
    return (around.root[0, :2].norm(dim=1) / at_mode[0, :2].norm(dim=1)).amax(0)


def _with_defence(density: JointDensity, block: Block, around: Proposal, needy: Tensor) -> Proposal:
    """The `needy` subjects learn a proposal that has a share of the prior in it."""
    few, theirs = block.take(needy), defended(Proposal(around.centre[..., needy], around.root[..., needy]))
    points = _even_points(density, few, lattice_size(5 * density.n_effects**2, 127))
    for _ in range(DEFENCES):
        draws = draws_at(density, few, theirs, points)
        theirs = learnt(theirs, draws, normalise(density.log_density(draws.z, few) - draws.log_density)[0])
    everyone = around._replace(share=torch.zeros_like(around.centre[:, :1]), needy=needy.nonzero()[:, 0])
    for field in ("centre", "root", "share"):
        getattr(everyone, field)[..., needy] = getattr(theirs, field)
    return everyone


def weigh(density: JointDensity, block: Block, around: Proposal, points: Tensor) -> tuple[Sample, Tensor]:
    """The sample at `points` of the unit cube, and each subject's estimated log-likelihood."""
    z, log_proposal, _ = draws_at(density, block, around, points)
    weights, log_likelihood = normalise(density.log_density(z, block) - log_proposal)
    return Sample(block, z, weights), log_likelihood


def even_sample(density: JointDensity, block: Block, size: int = POSTERIOR_DRAWS) -> Sample:
    """Every subject's posterior on the same lattice."""
    if not density.n_effects:
        return Sample(block, no_effects(block), block.at_risk.new_ones(1, 1, len(block.positions)))
    points = _even_points(density, block, size)
    sample, log_likelihood = weigh(density, block, proposal(density, block), points)
    require_possible(log_likelihood)
    return sample


def memberships(density: JointDensity, sample: Sample) -> Tensor:
    """Each subject's probability of each cluster, (C, N)."""
    if not density.effects.is_mixed:
        return sample.weights.new_ones(1, sample.weights.shape[2], dtype=torch.float64)
    by_draw = density.effects.shares(density.unfold(sample.z, sample.block), sample.block.subjects)[0]
    shares = (by_draw.nan_to_num_(0) * sample.weights).sum(1, dtype=torch.float64)
    return shares / shares.sum(0)


def require_possible(log_densities: Tensor) -> None:
    if not log_densities.isfinite().all():
        raise InputError("Some subjects' data are impossible under this model. Check the units of ages and values.")


def _even_points(density: JointDensity, block: Block, size: int) -> Tensor:
    return shifted(block.at_risk.new_full((1, density.n_effects, 1), 0.5 / size), size)


def _scout(density: JointDensity, block: Block) -> tuple[Tensor, Tensor]:
    """Climb a little from the middle of each cluster, and from a slow and a fast start. Keep the best."""
    effects, subjects = density.effects, block.subjects
    starts = density.effects_of(effects.means(subjects)[0], subjects)[:, :, 0]
    if density.clocked:
        spread = 1.5 / effects.pooled.normals.scale[0, 0, XI, 0]
        others = effects.pooled.means(subjects)[0, :, :, 0].repeat(2, 1, 1)
        others[:, XI] += torch.stack([-spread, spread])
        others[:, STAGE] = 0  # where the curves are most sensitive to the data
        starts = torch.cat([starts, others])
    scouts = density.repeated(len(starts))
    for _ in range(SCOUTING_CLIMBS):
        starts = climb(scouts, starts, block)[0]
    height, best = density.log_density(starts.transpose(0, 1)[None].to(block.dtype), block).max(1)
    return starts.gather(0, best[:, None].expand(-1, starts.shape[1], -1)), height


def _newton_step(density: JointDensity, centre: Tensor, block: Block, nudge: float = 1e-6) -> Tensor:
    """With the Hessian by differences of the exact gradient; Gauss–Newton's where that one is not negative."""
    fallback = density.guide.curvature(centre, block).precision
    nudges = nudge * fallback.diagonal(0, 1, 2).mT.rsqrt()
    offsets = pad(nudges.mT.diag_embed(), (1, 0)).permute(0, 2, 3, 1)
    gradients = density.score(centre[:, :, None] + offsets, block).in_effects()
    exact = (gradients[:, :, :1] - gradients[:, :, 1:]) / nudges[:, None]
    root, _ = covariance_root(exact.where(covariance_root(exact)[1][:, None, None], fallback))
    return newton_step(root, gradients[:, :, 0])
