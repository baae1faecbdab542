"""Studies that simulate from a fitted model, and the analysis of a trial."""

from leaspy_lib.studies.check import predictive_check
from leaspy_lib.studies.recovery import recovery_study
from leaspy_lib.studies.trials.effect import TreatmentEffect, treatment_effect
from leaspy_lib.studies.trials.power import trial_power

__all__ = ["TreatmentEffect", "predictive_check", "recovery_study", "treatment_effect", "trial_power"]
