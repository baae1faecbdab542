"""Blocks are independent, so on a CPU each thread takes whole blocks."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from leaspy_lib.parts.blocks import Block

MOST_THREADS = 8  # more of them only wait for the interpreter
Result = TypeVar("Result")


def for_each_block(work: Callable[..., Result], blocks: Sequence[Block], *others: Sequence[Any]) -> list[Result]:
    """As `map`. A block's operations are too small for PyTorch's own threads to gain much from splitting them."""
    threads = torch.get_num_threads()
    if min(threads, len(blocks)) == 1 or blocks[0].anchor.device.type != "cpu":
        return list(map(work, blocks, *others))
    pool = ThreadPoolExecutor(min(threads, MOST_THREADS), initializer=torch.set_num_threads, initargs=(1,))
    try:
        return list(pool.map(torch.inference_mode()(work), blocks, *others))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # the workers' setting also became the default for new threads
