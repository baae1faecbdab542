"""Studies that simulate from a fitted model."""

from leaspy_lib.studies.check import predictive_check
from leaspy_lib.studies.recovery import recovery_study
from leaspy_lib.studies.trial import trial_power

__all__ = ["predictive_check", "recovery_study", "trial_power"]
