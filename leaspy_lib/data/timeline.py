"""What a cohort's times mean, and the unit in which its user counts them."""

from dataclasses import dataclass

UNITS_PER_YEAR = {"years": 1.0, "months": 12.0, "weeks": 365.25 / 7, "days": 365.25}
ORIGINS = ["birth", "entry"]


@dataclass(frozen=True)
class Timeline:
    """Times are held in years whatever the `unit`, which only says how to show them."""

    origin: str | None = None  # "birth" for ages, "entry" for times since entry, None if unknown
    unit: str | None = None  # None if none was declared, so that times stand as they were given
