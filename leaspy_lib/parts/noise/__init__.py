"""Laws of the measurements around a trajectory. A new file here that defines a law's `name` needs no other mention."""

from importlib import import_module
from pkgutil import iter_modules

from leaspy_lib.parts.noise.additive import Additive
from leaspy_lib.parts.noise.law import LAWS, Noise

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = ["LAWS", "Additive", "Noise"]
