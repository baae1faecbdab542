from concurrent.futures import ThreadPoolExecutor

import torch

from benchmarks.truths import truth
from leaspy_lib.estimation.threads import for_each_block
from leaspy_lib.parts.blocks import pack


def test_workers_divide_the_threads_and_other_threads_keep_them_all():
    true, before = truth("linear"), torch.get_num_threads()
    (block,) = pack(true.blueprint.cohort(true.simulate(5).data), torch.device("cpu"), torch.float32)
    torch.set_num_threads(4)
    try:
        shares = for_each_block(lambda block: torch.get_num_threads(), [block, block])
        assert next(shares) == 2
        with ThreadPoolExecutor(1) as bystander:
            assert bystander.submit(torch.get_num_threads).result() == 4
        assert list(shares) == [2]
    finally:
        torch.set_num_threads(before)
