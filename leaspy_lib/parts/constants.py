"""Numbers that parts hold, as tensors."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor


@lru_cache(maxsize=4096)
@torch.inference_mode(False)  # so that autograd may use it
def constant(numbers: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Nested tuples as a tensor, copied to the device only once."""
    return torch.tensor(numbers, dtype=dtype, device=device)


def along_columns(numbers: Any, like: Tensor) -> Tensor:
    """Nested tuples as a tensor whose last axis lines up with a parameter's columns."""
    return constant(numbers, like.dtype, like.device)[..., None, None]
