"""The model that chooses its own parts."""

from leaspy_lib.models.auto.model import AutoModel

__all__ = ["AutoModel"]
