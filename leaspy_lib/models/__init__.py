"""The models that users fit."""

from importlib import import_module
from pkgutil import iter_modules

from leaspy_lib.models.auto import AutoModel
from leaspy_lib.models.base import Model, build_model
from leaspy_lib.models.baselines import ConstantModel, LMEModel
from leaspy_lib.models.design import VisitDesign
from leaspy_lib.models.family import (
    JointModel,
    LinearModel,
    LogisticModel,
    LogisticMultivariateMixtureModel,
    SharedSpeedLogisticModel,
    TrendModel,
)
from leaspy_lib.models.io.loading import load
from leaspy_lib.models.progression import ProgressionModel
from leaspy_lib.models.simulation import Simulation

for _module in iter_modules(__path__):  # a new file here that defines a `kind` needs no other mention
    import_module(f"{__name__}.{_module.name}")

__all__ = [
    "AutoModel",
    "ConstantModel",
    "JointModel",
    "LMEModel",
    "LinearModel",
    "LogisticModel",
    "LogisticMultivariateMixtureModel",
    "Model",
    "ProgressionModel",
    "SharedSpeedLogisticModel",
    "Simulation",
    "TrendModel",
    "VisitDesign",
    "build_model",
    "load",
]
