"""Cross-validation by subject."""

from collections.abc import Sequence
from typing import Any

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation.folds import Contender, Fold, columns_for
from leaspy_lib.evaluation.protocol import SAMPLE_SIZE, Protocol, Unfinished
from leaspy_lib.evaluation.result import Evaluation
from leaspy_lib.models import Model
from leaspy_lib.models.settings import FitSettings, choose_device


def cross_validate(
    model: Model,
    data: Data,
    folds: int = 5,
    seed: int = 0,
    device: str = "cpu",
    known_visits: int = 2,
    landmark: float | None = None,
    horizon: float | None = None,
    *,
    landmarks: Sequence[float] | None = None,
    boosting: bool = False,
    sample_size: int | None = SAMPLE_SIZE,
    progress_bar: bool = True,
    **fit_options: Any,
) -> Evaluation:
    """Fit `model`'s settings and the baselines afresh without each fold, and score what they predict for it.

    Later visits are forecast from the first `known_visits`. With events, the risk by `horizon` is predicted for those
    still free of them at `landmark`; both are times since the first visit. Windows of that length are also scored from
    the further `landmarks`. A subject's fold depends on its ID alone, and so does its place in the `sample_size`
    subjects who stand for a larger cohort. `boosting` adds gradient boosting to the baselines.
    """
    protocol = Protocol(folds, known_visits, landmark, horizon, landmarks, boosting, sample_size, seed)
    return begin_cross_validation(model, data, protocol, device, progress_bar, **fit_options)()


def begin_cross_validation(
    model: Model, data: Data, protocol: Protocol, device: str, progress_bar: bool = True, **fit_options: Any
) -> Unfinished:
    """For a caller that has other work to do meanwhile."""
    if leaky := fit_options.keys() & {"start", "checkpoint"}:
        raise InputError(f"Leave out `{min(leaky)}`: it would carry held-out subjects into a fold's fit.")
    fit_options |= {"seed": protocol.seed, "device": device, "progress_bar": False}
    FitSettings.of("mcmc_saem", fit_options)  # bad options must not pass for a bad fold
    data, unfitted = columns_for(model, data), model.clone()
    share = min((protocol.sample_size or data.n_subjects) / data.n_subjects, 1)
    fit_options["device"] = choose_device(device, round(share * data.values.size))

    def refitted(training: Data, held_out: Data) -> Contender:
        return Fold(unfitted, training, held_out).fit(**fit_options)

    n_events = 0 if data.events is None else int(data.events["EVENT_BOOL"].max())
    return protocol.begin(refitted, data, n_events, fit_options["device"], progress_bar)
