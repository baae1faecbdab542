"""Dates, as people and statistical programs write them."""

import numpy as np
import pandas as pd

from leaspy_lib.data.strays import FEWEST_FOR_CODES

CLOCK = r"(?:[ T]\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?\s*(?:[AP]M|Z|[+-]\d\d:?\d\d)?)?"
NUMERIC_DATE = rf"^(\d{{1,2}})[/.-](\d{{1,2}})[/.-](\d{{4}})({CLOCK})$"
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
PLAIN_DATE = (
    rf"(?:\d{{4}}[/.-]\d{{1,2}}[/.-]\d{{1,2}}|(?:18|19|20)\d{{6}}|\d{{1,2}}[ /-]?{MONTH}[ /-]?\d{{4}}"
    rf"|{MONTH} \d{{1,2}},? \d{{4}}){CLOCK}"
)
YEAR = r"((?:18|19|20|21)\d\d)"
# Other spellings, and how each is written as a plain date. A month without a day stands for its middle.
RESPELLINGS = {
    r"^(\d{1,2}[a-z]{3}\d{4}):": r"\1 ",  # SAS's 05JAN2010:10:30:00
    rf"^(0?[1-9]|1[0-2])[/-]{YEAR}$": r"\2-\1-15",
    rf"^(0[1-9]|1[0-2])\.{YEAR}$": r"\2-\1-15",
    rf"^{YEAR}[/m-](0?[1-9]|1[0-2])$": r"\1-\2-15",
    rf"^(?:un[kn]*[ /-]?)?({MONTH})[ /-]?{YEAR}$": r"15 \1 \2",
    rf"^{YEAR}[ /-]?({MONTH})$": r"15 \2 \1",
    rf"^{YEAR}[ /-]?({MONTH})[ /-]?(\d{{1,2}})$": r"\3 \2 \1",
}
POSSIBLE_DAYS = (-62_091, 84_005)  # the years 1800 to 2199
# Dates that programs and clerks write for "unknown": the zeros of Excel, of SAS and Stata, and of Unix.
PLACEHOLDERS = tuple(
    np.array(["1899-12-30", "1899-12-31", "1900-01-01", "1960-01-01", "1970-01-01"], "M8[D]").astype(float)
)


def respelled(texts: list[str]) -> pd.Series:
    spelled = pd.Series(texts, dtype="string[python]")
    odd = spelled[~spelled.str.match(r"\d+[/.-]\d+[/.-]\d").to_numpy(bool)]
    for pattern, plain in RESPELLINGS.items() if len(odd) else ():
        odd = odd.str.replace(pattern, plain, regex=True, case=False)
    spelled[odd.index] = odd
    return spelled


def look_like_dates(texts: pd.Series) -> bool:
    return len(texts) > 0 and bool(texts.str.match(rf"\d+[/.-]\d+[/.-]\d+|{PLAIN_DATE}", case=False).mean() > 0.5)


def day_comes_first(texts: pd.Series) -> bool | None:
    """None if no date shows the order, or if they disagree."""
    parts = texts.str.extract(NUMERIC_DATE)
    day_first, month_first = ((parts[position].astype(float) > 12).any() for position in (0, 1))
    return bool(day_first) if day_first != month_first else None


def to_days(texts: pd.Series, day_first: bool | None) -> tuple[np.ndarray, np.ndarray]:
    """Days since 1970, NaN for what is no date; and which texts could be either of two dates."""
    first, second, year, clock = (part for _, part in texts.str.extract(NUMERIC_DATE).items())
    day, month = (second, first) if day_first is False else (first, second)
    ambiguous = (first.notna() & (first.astype(float) != second.astype(float))).to_numpy() & (day_first is None)
    plain = texts.where(texts.str.fullmatch(PLAIN_DATE, case=False), year + "-" + month + "-" + day + clock)
    dates = pd.to_datetime(plain, format="mixed", errors="coerce", utc=True)
    days = ((dates - pd.Timestamp(0, tz="UTC", unit="s")) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)
    return np.where((days < POSSIBLE_DAYS[0]) | (days > POSSIBLE_DAYS[1]), np.nan, days), ambiguous


def are_placeholders(days: np.ndarray) -> np.ndarray:
    """Which dates are among PLACEHOLDERS, and lie well outside all the others."""
    usual = np.isin(days, PLACEHOLDERS)
    if not usual.any() or len(rest := days[~usual & np.isfinite(days)]) < FEWEST_FOR_CODES:
        return np.zeros(len(days), dtype=bool)
    return usual & (np.maximum(rest.min() - days, days - rest.max()) > np.ptp(rest) / 3)
