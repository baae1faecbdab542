"""How covariates become columns of numbers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from leaspy_lib.errors import InputError
from leaspy_lib.models.settings import ModelSettings, refuse_unknown

FIRST_AGE = "age_at_first_visit"
EVERYONE = "everyone"  # as the treatment: there are no arms, and subjects differ in its start
DERIVED = (FIRST_AGE, EVERYONE)  # covariates that need no column
MOST_CATEGORIES, SMALLEST_SPREAD = 30, 0.005


@dataclass(frozen=True)
class Covariate:
    """A number, counted from `centre`; or a category, as one 0/1 column for each level but the first.

    Population parameters describe a subject at the centre and the first level. The centre is 0 for a 0/1 flag,
    and otherwise a round number near the mean. `shares`, `mean` and `std` let cohorts be simulated.
    """

    name: str
    targets: list[str]
    levels: list[str]
    shares: list[float]  # of the levels, or of 0 and 1 for a flag
    centre: float = 0.0
    mean: float = 0.0
    std: float = 1.0
    like_an_arm: bool = False

    def __post_init__(self) -> None:
        numbers, texts = np.array([self.centre, self.mean, self.std, *self.shares], float), [self.name, *self.levels]
        sound = (
            (abs(numbers) < 1e20).all() and (numbers[2:] >= 0).all() and all(isinstance(each, str) for each in texts)
        )
        counts = [len(self.levels)] if self.levels else [0, 2]
        if not sound or len(self.shares) not in counts or (self.shares and not abs(sum(self.shares) - 1) < 1e-9):
            raise InputError("The description of a covariate is damaged.")

    @classmethod
    def describe(cls, name: str, targets: list[str], column: pd.Series, reference: str | None = None) -> "Covariate":
        """With a `reference` level, numbers are categories too."""
        if reference is not None or not pd.api.types.is_numeric_dtype(column):
            shares = _labels(column).value_counts(normalize=True).sort_index()
            if len(shares) > MOST_CATEGORIES:
                raise InputError(
                    f"The covariate {name!r} has {len(shares):,} categories, and the limit is {MOST_CATEGORIES}. "
                    "Group them; or, if it is a number, remove the text from its column."
                )
            if reference is not None:
                refuse_unknown([reference], shares.index, f"category of {name!r}:")
                shares = shares.sort_index(key=lambda levels: levels != reference, kind="stable")
            return cls(name, targets, [str(level) for level in shares.index], shares.tolist())
        mean, std = float(column.mean()), float(column.std(ddof=0))
        if column.isin([0, 1]).all():
            return cls(name, targets, [], [1 - mean, mean])
        if 0 < std < SMALLEST_SPREAD and {"xi", "hazard"} & {*targets}:
            raise InputError(
                f"The covariate {name!r} varies too little to state a factor per unit. Use a smaller unit."
            )
        return cls(name, targets, [], [], round(mean, -round(np.log10(std))) if std else mean, mean, std)

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels[1:]] if self.levels else [self.name]

    @property
    def spreads(self) -> list[float]:
        """The standard deviation of each term."""
        return [max((share * (1 - share)) ** 0.5, 0.01) for share in self.shares[1:]] or [max(self.std, 1e-12)] * len(
            self.terms
        )

    def encode(self, column: pd.Series) -> np.ndarray:
        """(N, terms)."""
        if not self.levels:
            if not pd.api.types.is_numeric_dtype(column):
                raise InputError(f"The covariate {self.name!r} holds text, but the model was fitted on numbers.")
            return column.to_numpy(float)[:, None] - self.centre
        codes = pd.Index(self.levels).get_indexer(pd.Index(_labels(column)))
        if unseen := int((codes < 0).sum()):
            raise InputError(
                f"The covariate {self.name!r} has a category that the model was not fitted on, for {unseen:,} of "
                f"{len(codes):,} subjects. Use one of {self.levels}, or refit with the new category."
            )
        return np.eye(len(self.levels))[codes, 1:]

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        if self.shares:
            return random.choice(
                np.array(self.levels) if self.levels else np.arange(2.0),
                count,
                p=np.divide(self.shares, sum(self.shares)),
            )
        return random.normal(self.mean, self.std, count)


def targets_by_name(
    settings: ModelSettings, has_curve: bool, has_events: bool, changing: Collection[str] = ()
) -> dict[str, list[str]]:
    """A plain list acts on onset and speed, or on level and slope if there is no curve, and on the hazard.

    There the age at the first visit acts on onset alone, and those that are `changing` act on the visit's values.
    """
    setting = settings.covariates
    if isinstance(setting, dict):
        names = sorted({name for listed in setting.values() for name in listed})
        targets = {name: sorted(target for target, listed in setting.items() if name in listed) for name in names}
    else:
        usual = [*(["tau", "xi"] if has_curve else ["level", "slope"]), *["hazard"] * has_events]
        special = dict.fromkeys(changing, ["visit"]) | ({FIRST_AGE: ["tau"]} if has_curve else {})  # noqa: RUF024
        targets = {name: special.get(name, usual) for name in sorted(setting or [])}
    if settings.treatment:
        targets[settings.treatment] = [*targets.get(settings.treatment, []), "treatment"]
    return targets


def encoded(covariates: Sequence[Covariate], columns: Mapping[str, pd.Series], count: int) -> np.ndarray:
    """(count, terms). A covariate that is not among the columns is at its reference."""
    columns = {EVERYONE: pd.Series(np.ones(count)), **columns}
    blocks = (
        each.encode(columns[each.name]) if each.name in columns else np.zeros((count, len(each.terms)))
        for each in covariates
    )
    return np.hstack([np.empty((count, 0)), *blocks])


def _labels(column: pd.Series) -> pd.Series:
    return column.map("{:g}".format) if pd.api.types.is_numeric_dtype(column) else column
