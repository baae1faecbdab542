"""How `--horizon` is written."""

import re
from argparse import ArgumentTypeError

HELP = "time after the last visit, as 2 or 1,2,5, or with a unit as 2y, 6m, 12w or 90d (1y)"
UNITS = {"y(rs?|ears?)?": "years", "m(os?|onths?)?": "months", "w(ks?|eeks?)?": "weeks", "d(ays?)?": "days"}


def horizons(text: str) -> list[tuple[float, str | None]]:
    """Amounts with their units. A unit at the end alone, as in 6,12m, holds for all."""
    parsed = [_horizon(each) for each in text.lower().split(",")]
    *others, (_, last_unit) = parsed
    if all(unit is None for _, unit in others):
        return [(amount, last_unit) for amount, _ in parsed]
    return parsed


def _horizon(text: str) -> tuple[float, str | None]:
    amount, unit = text.strip(), None
    for pattern, name in UNITS.items():
        if found := re.fullmatch(rf"(.*[\d.]) ?(?:{pattern})", amount):
            amount, unit = found[1], name
    try:
        return float(amount), unit
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a {HELP}") from None
