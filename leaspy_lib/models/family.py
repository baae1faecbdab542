"""The members of the family. Each only chooses a curve and defaults: any of them takes every setting."""

from typing import Any, ClassVar

from leaspy_lib.models.progression import ProgressionModel
from leaspy_lib.parts.curves.shapes import Linear, Logistic


class LogisticModel(ProgressionModel):
    """Each outcome follows an S-shaped curve from its best value to its worst."""

    kind, curve = "logistic", Logistic()


class LinearModel(ProgressionModel):
    """Each outcome follows a straight line."""

    kind, curve = "linear", Linear()


class SharedSpeedLogisticModel(ProgressionModel):
    """The outcomes follow delayed copies of one logistic curve."""

    kind, curve, shared_speed = "shared_speed_logistic", Logistic(), True


class JointModel(ProgressionModel):
    """Logistic outcomes together with competing events, by default as many as the data have."""

    kind, curve = "joint", Logistic()
    defaults: ClassVar[dict[str, Any]] = {"nb_events": None}


class LogisticMultivariateMixtureModel(ProgressionModel):
    """Logistic outcomes, in clusters of subjects that differ in onset, speed and sources."""

    kind, curve = "mixture", Logistic()
    defaults: ClassVar[dict[str, Any]] = {"n_clusters": 2}


class TrendModel(ProgressionModel):
    """No curve: a mean that may go in any direction, on any scale, and each subject's deviations from it."""

    kind, curve = "trend", None
    defaults: ClassVar[dict[str, Any]] = {"trend": "linear", "deviations": ["level", "slope"]}
