"""Blocks are independent, so on a CPU each of a few workers takes whole blocks."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from leaspy_lib.parts.blocks import Block

MOST_WORKERS = 4  # more of them only wait for the interpreter
Result = TypeVar("Result")


def for_each_block(work: Callable[..., Result], blocks: Iterable[Block], *others: Iterable[Any]) -> Iterator[Result]:
    """As `map`. The workers divide PyTorch's threads among them, which gains more than splitting every operation."""
    threads, blocks = torch.get_num_threads(), list(blocks)
    workers = min(threads, len(blocks), MOST_WORKERS)
    if workers == 1 or blocks[0].anchor.device.type != "cpu":
        yield from map(work, blocks, *others)
        return
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,))
    try:
        yield from pool.map(torch.inference_mode()(work), blocks, *others)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)  # the workers' setting also became the default for new threads
