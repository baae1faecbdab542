import pytest
import torch

from benchmarks.truths import CASES, truth
from leaspy_lib.estimation.space import Space
from leaspy_lib.models import summary

pytestmark = pytest.mark.parametrize("case", CASES)


def at_the_truth(case):
    true = truth(case)
    space = Space(true.blueprint.structure, torch.device("cpu"))
    return true, space, space.theta(true.result.values)


def test_theta_stands_for_the_model_that_it_came_from(case):
    true, space, theta = at_the_truth(case)
    torch.testing.assert_close(space.tables(space.values(theta)), true.result.density(theta.device).flat())


def test_every_direction_changes_the_model_or_is_restrained(case):
    true, space, theta = at_the_truth(case)
    reported = summary.reported_at(space, space.neighbours(theta))
    changes = space.jacobian(torch.cat([each.flatten(1) for each in reported.values()], 1))[0].T
    restraints = space.restraints(space.values(theta))[0]
    assert len(restraints) == space.size - true.n_parameters
    assert torch.linalg.svdvals(torch.cat([changes, restraints]))[space.size - 1] > 1e-3
