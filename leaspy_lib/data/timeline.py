"""What a cohort's times mean, and the unit in which its user counts them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leaspy_lib.data.names import named
from leaspy_lib.errors import InputError, unknown

UNITS_PER_YEAR = {"years": 1.0, "months": 12.0, "weeks": 365.25 / 7, "days": 365.25}
ORIGINS = ["birth", "entry"]
ADULT, OLDEST = 18, 125

AGE = r"^[aâ]ge(?!n)|\ba?[aâ]ge\b|^alter\b|^edad|^idade"
UNIT_NAMES = {
    "days": r"day|dy$|jour|\btage?\b",
    "weeks": r"week|\bwks?\b|semaine|woche",
    "months": r"month|mois|monat|\bmos?\b|\bmths?\b",
    "years": r"year|\byrs?\b|ann[ée]e|jahr",
}


def unit_named_in(name: str) -> str | None:
    return next((unit for unit, pattern in UNIT_NAMES.items() if named(name, pattern)), None)


@dataclass(frozen=True)
class Timeline:
    """With a `unit`, times are held in years. Without one they stand as they were given."""

    origin: str | None = None  # "birth" for ages, "entry" for times since entry, None if unknown
    unit: str | None = None  # of the user's table

    def __post_init__(self) -> None:
        if self.origin not in (None, *ORIGINS) or self.unit not in (None, *UNITS_PER_YEAR):
            raise InputError(f"Time's origin is one of {ORIGINS}, and its unit one of {list(UNITS_PER_YEAR)}.")

    def completed(self, first_times: np.ndarray, last_times: np.ndarray) -> Self:
        """With what the times themselves show: adult ages in years, or follow-up that starts near zero."""
        if not len(first_times) or (self.origin and self.unit):
            return self
        some = slice(None, None, 1 + len(first_times) // 1000)
        first, last = np.median(first_times[some]), np.median(last_times[some])
        if self.origin != "entry" and first >= ADULT and last <= min(OLDEST, 3 * first):
            return replace(self, origin="birth", unit=self.unit or "years")
        return replace(self, origin=self.origin or ("entry" if first <= last / 4 else None))

    @property
    def is_age(self) -> bool:
        return self.origin == "birth"

    @property
    def noun(self) -> str:
        return {"birth": "age", "entry": "time since entry", None: "time"}[self.origin]

    @property
    def shown_unit(self) -> str | None:
        """Ages are shown in years, even where the table counts days from a baseline age."""
        return "years" if self.is_age and self.unit else self.unit

    @property
    def shown_per_time(self) -> float:
        """Multiplies a time of the cohort into `shown_unit`."""
        return UNITS_PER_YEAR[self.shown_unit or "years"]

    def label(self, what: str | None = None) -> str:
        """For an axis or a table's row, as in "Time since entry (weeks)"."""
        return (what or self.noun.capitalize()) + (f" ({self.shown_unit})" if self.unit else "")

    def number(self, time: float) -> str:
        """A time or a duration in `shown_unit`, to three digits."""
        return f"{float(f'{time * self.shown_per_time:.3g}'):g}"

    def spell(self, time: float) -> str:
        """With its unit, as in "6 months"."""
        number, unit = self.number(time), self.shown_unit or "time units"
        return f"{number} {unit.removesuffix('s') if number == '1' else unit}"

    def duration(self, amount: float, unit: str | None, interval: float = 1.0) -> float:
        """A length of time on the scale of the cohort's times, whose visits are typically `interval` apart.

        A bare number is refused if it could mean years or the table's unit. Between yearly visits, 3 is not 3 days.
        """
        if unit is not None and unit not in UNITS_PER_YEAR:
            raise unknown("unit", unit, UNITS_PER_YEAR)
        if unit is not None and self.unit is None:
            raise InputError(
                "The horizon has a unit, but the cohort's times have none. "
                "Give a bare number in their own unit, or set `time_unit` and fit again."
            )
        too_few_days = self.unit == "days" and self.is_age and amount < interval * UNITS_PER_YEAR["days"] / 30
        if unit is None and self.unit is not None and self.unit != "years" and amount > 0 and not too_few_days:
            raise InputError(
                f"A horizon of {amount:g} is ambiguous, since the table counts in {self.unit} and the model in years. "
                f"Give it a unit: {amount:g}{self.unit[0]} for {self.unit}, or {amount:g}y for years."
            )
        return amount / UNITS_PER_YEAR[unit or "years"]
