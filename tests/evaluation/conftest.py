import pytest

from leaspy_lib.data import Outcome
from leaspy_lib.models import JointModel, LogisticModel

OUTCOMES = {"memory": Outcome(best=30, worst=0), "function": Outcome(best=0, worst=70)}
PARAMETERS = {
    "g": [1.5, 2.0],
    "v0": [0.03, 0.025],
    "tau_mean": 70,
    "tau_std": 5,
    "xi_std": 0.4,
    "noise_std": [0.04, 0.03],
    "mixing_matrix": [[0.05, -0.0514]],
}


@pytest.fixture(scope="session")
def truth():
    return LogisticModel.from_parameters(PARAMETERS, OUTCOMES)


@pytest.fixture(scope="session")
def joint_truth():
    return JointModel.from_parameters(PARAMETERS | {"nu": [8, 12], "rho": [2, 1.5], "zeta": [[0.5, -0.3]]}, OUTCOMES)
