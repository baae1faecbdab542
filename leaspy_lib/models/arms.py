"""A trial's arm, where it has been taken for an ordinary covariate, and where a forecast supposes another."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.covariates import Covariate
from leaspy_lib.parts.blocks import Panel

TRIAL_WORDS = re.compile(r"\b(arm|treat\w*|trt\w*|drug|therapy|placebo|active|control)\b", re.IGNORECASE)
ALIKE, ALIKE_IF_NAMED = 0.1, 0.005  # the chance of so large a gap at entry
APART = 2.5  # in standard errors
NEVER = 1e14  # a later start of treatment is none


def like_an_arm(covariate: Covariate, data: Data) -> bool:
    """Whether groups that shift the clock start alike, and then part or are named as in a trial."""
    targets = {*covariate.targets}
    if not (covariate.shares and targets & {"tau", "xi"}) or "treatment" in targets or data.covariates is None:
        return False
    groups = covariate.encode(data.covariates[covariate.name])
    first, last = (
        np.column_stack([each.scale(column) for each, column in zip(data.outcomes.values(), rows.T, strict=True)])
        for rows in (data.values[data.starts[:-1]], data.values[data.starts[1:] - 1])
    )
    at_entry = np.column_stack([first, data.first_times])
    chance = 2 * ndtr(-_largest_gap(groups, at_entry)) * groups.shape[1] * at_entry.shape[1]
    changes = pd.DataFrame(last - first)
    overall = (changes / changes.std()).mean(axis=1).to_numpy()[:, None]
    words = " ".join([covariate.name, *covariate.levels]).replace("_", " ")
    if TRIAL_WORDS.search(words):
        return bool(chance > ALIKE_IF_NAMED)
    return bool(chance > ALIKE and _largest_gap(groups, overall) > APART)


def supposing(blueprint: Blueprint, treatment: str | bool) -> Callable[[Panel], Panel]:
    """Puts subjects in an arm from their start, or their last visit if they have none. False is no treatment."""
    arm = next((each for each in blueprint.covariates if "treatment" in each.targets), None)
    if arm is None:
        raise InputError("This model has no treatment. Fit it with the setting `treatment`.")
    if isinstance(treatment, bool) and len(arm.levels) <= 2:
        terms = np.array([float(treatment)])
    elif arm.levels:
        terms = arm.encode(pd.Series([arm.levels[0] if treatment is False else treatment]))[0]
    else:
        raise InputError(f"treatment must be True or False, since {arm.name!r} has no named arms.")

    def supposed(panel: Panel) -> Panel:
        subjects = panel.when.subjects
        covariates, start = subjects.covariates.clone(), subjects.treated_from
        covariates[torch.from_numpy(blueprint.acts_on("treatment"))] = covariates.new_tensor(terms)[:, None, None]
        start = start.where(start < NEVER, panel.when.elapsed[-1])
        return replace(
            panel, when=panel.when._replace(subjects=subjects._replace(covariates=covariates, treated_from=start))
        )

    return supposed


def _largest_gap(groups: np.ndarray, columns: np.ndarray) -> float:
    """Of any group's mean from the others', in standard errors."""
    centred = pd.DataFrame(columns).pipe(lambda frame: frame - frame.mean()).fillna(0).to_numpy()
    contrasts = groups - groups.mean(0)
    return float(np.abs(contrasts.T @ centred / np.sqrt((contrasts**2).T @ centred**2 + 1e-18)).max(initial=0))
