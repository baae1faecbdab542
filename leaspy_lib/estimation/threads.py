"""Blocks are independent, so on a CPU each of a few workers takes whole blocks."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from threading import Barrier
from typing import Any, TypeVar

import torch
from torch import Tensor

from leaspy_lib.parts.blocks import Block
from leaspy_lib.workers import one_thread

MOST_WORKERS = 4  # more of them only wait for the interpreter
FEW_CELLS = 32_000
Result = TypeVar("Result")


def for_each_block(work: Callable[..., Result], blocks: Iterable[Block], *others: Iterable[Any]) -> Iterator[Result]:
    """As `map`. The workers divide PyTorch's threads among them, which gains more than splitting every operation."""
    threads, blocks = torch.get_num_threads(), list(blocks)
    workers = min(threads, len(blocks), MOST_WORKERS)
    if threads > 1 and len(blocks) == 1 and sum(panel.values.numel() for panel in blocks[0].panels) <= FEW_CELLS:
        with one_thread():  # on a busy machine, threads would wait for each other far longer than they work
            results = list(map(work, blocks, *others))
        yield from results
        return
    if workers == 1 or blocks[0].device.type != "cpu":
        yield from map(work, blocks, *others)
        return
    pool, started = ThreadPoolExecutor(workers), Barrier(workers + 1)

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call adopts the default, which must not come later
        torch.set_num_threads(threads // workers)
        started.wait()

    try:
        for _ in range(workers):
            pool.submit(take_share)
        started.wait()
        torch.set_num_threads(threads)  # the workers' setting also became the default for new threads
        yield from pool.map(torch.inference_mode()(work), blocks, *others)
    finally:
        started.abort()
        pool.shutdown(cancel_futures=True)


def summed(by_block: Iterable[Iterable[Tensor]]) -> list[Tensor]:
    """Each of the blocks' results, added up as they come."""
    return list(reduce(lambda totals, more: list(map(torch.add, totals, more)), by_block))
