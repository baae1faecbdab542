import numpy as np
import pytest
import torch

from benchmarks.truths import CASES, truth
from leaspy_lib import InputError
from leaspy_lib.estimation.space import Space
from leaspy_lib.estimation.step import init, step
from leaspy_lib.estimation.sweep import Pace
from leaspy_lib.models.settings import choose_device
from leaspy_lib.parts.blocks import pack

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def ready(case, device):
    true = truth(case)
    cohort = true.blueprint.cohort(true.simulate(30, seed=0).data)
    theta = Space(true.blueprint.structure, torch.device("cpu")).theta(true.result.values)
    return Space(true.blueprint.structure, device), theta.to(device), list(pack(cohort, device, torch.float32))


@pytest.mark.parametrize("case", ["student", "everything"])
def test_an_iteration_stays_on_its_device_and_reads_no_value(case, monkeypatch):
    """Meta tensors have no values to read, and refuse to mix with tensors on the CPU."""
    space, theta, blocks = ready(case, torch.device("meta"))
    monkeypatch.setattr("leaspy_lib.estimation.step.seeded", lambda random, device: None)  # meta has no generator
    state = init(space, theta, blocks, None)
    for pace in (Pace(7, keeps=True), Pace(7, refresh=False), Pace(7, adapts=True, learning=0.4)):
        state = step(space, state, blocks, None, pace)
    assert state.theta.is_meta and state.walkers[0].chain.is_meta


@needs_gpu
@pytest.mark.parametrize("case", CASES)
def test_an_iteration_never_waits_for_the_gpu(case):
    space, theta, blocks = ready(case, torch.device("cuda"))
    random = np.random.default_rng(0)
    state = step(space, init(space, theta, blocks, random), blocks, random, Pace(7))
    torch.cuda.set_sync_debug_mode("error")
    try:
        state = step(space, state, blocks, random, Pace(7))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert state.log_likelihood.isfinite().all()


def test_auto_takes_the_gpu_only_for_large_cohorts_and_a_missing_one_is_refused():
    assert choose_device("auto", 1000).type == "cpu"
    assert choose_device("auto", 10**8).type == ("cuda" if torch.cuda.is_available() else "cpu")
    with pytest.raises(InputError, match="no such GPU"):
        choose_device("cuda:99")
