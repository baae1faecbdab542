"""How well a model predicts, how sure its parameters are, and which of several to choose."""

from leaspy_lib.evaluation.comparison import compare_models, likelihood_ratio_test
from leaspy_lib.evaluation.cross_validation import cross_validate
from leaspy_lib.evaluation.refits import bootstrap
from leaspy_lib.evaluation.result import Evaluation
from leaspy_lib.evaluation.validation import validate

__all__ = ["Evaluation", "bootstrap", "compare_models", "cross_validate", "likelihood_ratio_test", "validate"]
