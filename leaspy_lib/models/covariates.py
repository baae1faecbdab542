"""How covariates become columns of numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from leaspy_lib.errors import InputError

FIRST_AGE = "age_at_first_visit"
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

    def __post_init__(self) -> None:
        numbers, texts = np.array([self.centre, self.mean, self.std, *self.shares], float), [self.name, *self.levels]
        sound = (
            (abs(numbers) < 1e20).all() and (numbers[2:] >= 0).all() and all(isinstance(each, str) for each in texts)
        )
        counts = [len(self.levels)] if self.levels else [0, 2]
        if not sound or len(self.shares) not in counts or (self.shares and not abs(sum(self.shares) - 1) < 1e-9):
            raise InputError("The description of a covariate is damaged.")

    @classmethod
    def describe(cls, name: str, targets: list[str], column: pd.Series) -> "Covariate":
        if not pd.api.types.is_numeric_dtype(column):
            shares = column.value_counts(normalize=True).sort_index()
            if len(shares) > MOST_CATEGORIES:
                raise InputError(
                    f"The covariate {name!r} has {len(shares):,} categories, and the limit is {MOST_CATEGORIES}. "
                    "Group them; or, if it is a number, remove the text from its column."
                )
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

    def encode(self, column: pd.Series) -> np.ndarray:
        """(N, terms)."""
        if not self.levels:
            if not pd.api.types.is_numeric_dtype(column):
                raise InputError(f"The covariate {self.name!r} holds text, but the model was fitted on numbers.")
            return column.to_numpy(float)[:, None] - self.centre
        labels = column.map("{:g}".format) if pd.api.types.is_numeric_dtype(column) else column
        codes = pd.Index(self.levels).get_indexer(pd.Index(labels))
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


def targets_by_name(setting: list[str] | dict[str, list[str]] | None, has_events: bool) -> dict[str, list[str]]:
    """A plain list acts on onset, speed and hazard, except that the age at the first visit acts on onset alone."""
    if isinstance(setting, dict):
        names = sorted({name for listed in setting.values() for name in listed})
        return {name: sorted(target for target, listed in setting.items() if name in listed) for name in names}
    usual = ["tau", "xi", *(["hazard"] if has_events else [])]
    return {name: ["tau"] if name == FIRST_AGE else usual for name in sorted(setting or [])}
