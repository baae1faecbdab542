"""Lets a long fit go on from where it was stopped, and end as if it had not been."""

import time
import zipfile
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from leaspy_lib.estimation.step import State, Trace
from leaspy_lib.estimation.sweep import Walkers
from leaspy_lib.files import replacing

SECONDS_BETWEEN_WRITES = 10.0


class Checkpoint:
    """A NumPy archive, without pickle. `key` stands for the data and settings: a file with another key is ignored."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self._key, self._written = path, key, time.monotonic()

    def write_if_due(self, state: State, trace: Trace, burn_in: int | None) -> None:
        if time.monotonic() - self._written < SECONDS_BETWEEN_WRITES:
            return
        arrays = (tensor.cpu().numpy() for tensor in [*trace, *state[:-1], *chain(*state.walkers)])
        with replacing(self.path) as temporary, temporary.open("wb") as file:
            np.savez(
                file, *arrays, key=self._key, blocks=len(state.walkers), burn_in=-1 if burn_in is None else burn_in
            )
        self._written = time.monotonic()

    def read(self, device: torch.device) -> tuple[State, Trace, int | None] | None:
        try:
            with self.path.open("rb") as file, np.load(file) as archive:
                if archive["key"] != self._key:
                    return None
                blocks, burn_in = int(archive["blocks"]), int(archive["burn_in"])
                tensors = [torch.tensor(archive[f"arr_{i}"], device=device) for i in range(len(archive) - 3)]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None
        size = len(Walkers._fields)
        first = len(tensors) - size * blocks
        walkers = [Walkers(*tensors[at : at + size]) for at in range(first, len(tensors), size)]
        state = State._make([*tensors[3:first], walkers])
        return state, Trace(*tensors[:3]), None if burn_in < 0 else burn_in
