"""Disease progression models of the Leaspy family, fitted by MCMC-SAEM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leaspy_lib.data import Data, Outcome
    from leaspy_lib.errors import InputError
    from leaspy_lib.models import VisitDesign, load

__all__ = ["Data", "InputError", "Outcome", "VisitDesign", "load"]
_HOMES = {"Data": "data", "Outcome": "data", "InputError": "errors", "VisitDesign": "models", "load": "models"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that reading a file or a configuration does not wait for PyTorch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
