"""The members of the family. Each only chooses a curve and defaults: any of them takes every setting."""

from leaspy_lib.models.progression import ProgressionModel
from leaspy_lib.parts.curves import Linear, Logistic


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
    """Logistic outcomes together with competing Weibull events, by default as many as the data have."""

    kind, curve, default_events = "joint", Logistic(), None


class LogisticMultivariateMixtureModel(ProgressionModel):
    """Logistic outcomes, in clusters of subjects that differ in onset, speed and sources."""

    kind, curve, default_clusters = "mixture", Logistic(), 2
