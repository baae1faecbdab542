"""How well a model predicts, how sure its parameters are, and which of several to choose."""

from leaspy_lib.evaluation.comparison import compare_models, likelihood_ratio_test
from leaspy_lib.evaluation.cross_validation import Evaluation, cross_validate
from leaspy_lib.evaluation.refits import bootstrap

__all__ = ["Evaluation", "bootstrap", "compare_models", "cross_validate", "likelihood_ratio_test"]
