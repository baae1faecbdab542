"""Lets a long fit go on from where it was stopped, and end as if it had not been."""

import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leaspy_lib.estimation.step import State
from leaspy_lib.files import replacing

SECONDS_BETWEEN_WRITES = 10.0


class Checkpoint:
    """A NumPy archive, without pickle. `key` stands for the data and settings: a file with another key is ignored."""

    def __init__(self, path: Path, key: str) -> None:
        self.path, self._key, self._written = path, key, time.monotonic()

    def write_if_due(
        self, generator: torch.Generator, state: State, trace: Sequence[torch.Tensor], settled_at: int | None
    ) -> None:
        if time.monotonic() - self._written < SECONDS_BETWEEN_WRITES:
            return
        tensors = [generator.get_state(), *trace, *state[:-2], *state.centres, *state.chains]
        with replacing(self.path) as temporary, temporary.open("wb") as file:
            arrays = (tensor.cpu().numpy() for tensor in tensors)
            np.savez(
                file,
                *arrays,
                key=self._key,
                blocks=len(state.chains),
                settled_at=-1 if settled_at is None else settled_at,
            )
        self._written = time.monotonic()

    def read(self, generator: torch.Generator) -> tuple[list[Any], list[torch.Tensor], int | None] | None:
        """The fields of the state and of the trace, and the end of the burn-in. It restores `generator`."""
        try:
            with np.load(self.path) as archive:
                if archive["key"] != self._key:
                    return None
                blocks, settled_at = int(archive["blocks"]), int(archive["settled_at"])
                seed, *tensors = (torch.from_numpy(archive[f"arr_{i}"]) for i in range(len(archive) - 3))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None
        generator.set_state(seed)
        tensors = [tensor.to(generator.device) for tensor in tensors]
        state = [*tensors[3 : -2 * blocks], tensors[-2 * blocks : -blocks], tensors[-blocks:]]
        return state, tensors[:3], None if settled_at < 0 else settled_at
