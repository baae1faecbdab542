import pytest
import torch

from leaspy_lib.estimation.sampler import Proposal, choose, normalise, orbit, pick, shifted

CHAINS = 20_000
AROUND = Proposal(torch.zeros(1, 3, CHAINS), torch.eye(3)[None, :, :, None].expand(-1, -1, -1, CHAINS))


def weigh(points):
    """Against a target that the proposal fits badly: normal, with mean and deviation 0.8."""
    z, log_proposal = AROUND.draws(points)
    weights, log_total = normalise(torch.distributions.Normal(0.8, 0.8).log_prob(z).sum(1) - log_proposal)
    return weights, (z * weights[:, None]).sum(2), log_total


def test_the_chain_is_unbiased_where_plain_importance_sampling_is_not():
    generator = torch.Generator().manual_seed(0)
    chain = torch.rand(1, 3, CHAINS, generator=generator)
    assert weigh(shifted(chain, 17))[1].mean() < 0.78
    means = []
    for _ in range(25):
        points = orbit(chain, 17, generator)
        weights, mean, _ = weigh(points)
        chain = pick(points, choose(weights, generator))
        means.append(mean.flatten())
    assert means[-1].mean() == pytest.approx(0.8, abs=0.006)
    assert AROUND.draws(chain[:, :, None])[0].std() == pytest.approx(0.8, abs=0.01)
    # A chain soon forgets its lattice. Otherwise averaging iterations would not reduce the error.
    assert torch.corrcoef(torch.stack([means[-7], means[-1]]))[0, 1] < 0.15


def test_the_proposal_density_is_normalised():
    shift = torch.rand(1, 3, CHAINS, generator=torch.Generator().manual_seed(0))
    assert weigh(shifted(shift, 61))[2].exp().mean() == pytest.approx(1, abs=0.02)
