"""Files of SAS, SPSS and Stata, which store a date as a number with a format."""

import re
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import pyarrow as pa

from leaspy_lib.data.names import tidy
from leaspy_lib.data.reader.table import Table, from_frame

KINDS = {".sas7bdat": "sas7bdat", ".xpt": "xport", ".sav": "sav", ".zsav": "sav", ".dta": "dta"}
DAY, YEAR = 86_400, 365.2425 * 86_400  # in seconds
SAS_FORMATS = {
    r"DATETIME|DATEAMPM|DT[A-Z]+|(E|B|IS)8601(D[NTXZ]|LX)|MDYAMPM|NLDATM[A-Z]*|[A-Z]{3}DFDT": 1,
    r"DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WORD|WEEK)DAT[EX]|JUL(IAN|DAY)|PDJUL[GI]"
    r"|DOWNAME|MONNAME|MONTH|QTRR?|YEAR|WEEKDAY|(YY)?WEEK[UVW]|(E|B|IS)8601DA|NLDATE[A-Z]*|[A-Z]{3}DF[A-Z]{2,3}"
    r"|MINGUO|NENGO|H(EB)?DATE": DAY,
}
SAS: dict[str, tuple[str, float, float]] = {
    rf"({names})\d*\.?\d*": ("1960-01-01", seconds, 0) for names, seconds in SAS_FORMATS.items()
}
# A format's pattern: the date that 0 stands for, the seconds in a step, and where in its step a date is put.
CALENDARS: dict[str, dict[str, tuple[str, float, float]]] = {
    "sas7bdat": SAS,
    "xport": SAS,
    "sav": {r"([AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS)[\d.]*": ("1582-10-14", 1, 0)},
    "dta": {
        r"%-?T?D.*": ("1960-01-01", DAY, 0),
        r"%-?TC.*": ("1960-01-01", 1e-3, 0),
        r"%-?TW.*": ("1960-01-01", YEAR / 52, 0.5),
        r"%-?TM.*": ("1960-01-01", YEAR / 12, 0.5),
        r"%-?TQ.*": ("1960-01-01", YEAR / 4, 0.5),
        r"%-?TH.*": ("1960-01-01", YEAR / 2, 0.5),
        r"%-?TY.*": ("0000-01-01", YEAR, 0.5),
    },
}
WRITABLE = np.array(["0001-01-01", "9999-12-31"], "M8[s]").astype(float)
ICONV_NAMES = {
    "utf-8-sig": "utf-8",
    "mac-roman": "macintosh",
    "mac-latin2": "mac-centraleurope",
    "mac-iceland": "mac-is",
}


def read_statistical(pyreadstat: ModuleType, path: Path, encoding: str | None) -> Table:
    kind = KINDS[path.suffix.lower()]
    encoding = encoding and ICONV_NAMES.get(encoding, encoding.replace("_", "-"))
    try:  # pyreadstat knows only some of the formats, and gives up the whole file for one impossible date
        frame, about = getattr(pyreadstat, f"read_{kind}")(
            str(path), encoding=encoding, disable_datetime_conversion=True
        )
    except pyreadstat.ReadstatError as error:
        raise UnicodeError if re.search("encoding|character set", str(error)) else error from None
    table = from_frame(frame, path.name, first_row=1)
    for position, name in enumerate(frame):
        for pattern, calendar in CALENDARS[kind].items():
            if frame[name].dtype.kind in "fiu" and re.fullmatch(
                pattern, (about.original_variable_types[name] or "").upper()
            ):
                table.cells[position] = _as_dates(frame[name].to_numpy(float), *calendar)
                break
    labels = {tidy(name): labels for name, labels in about.variable_value_labels.items()}
    return replace(table, origin={"format": kind}, value_labels=labels)


def _as_dates(steps: np.ndarray, zero: str, seconds_per_step: float, offset: float) -> pa.Array:
    seconds = np.datetime64(zero, "s").astype(float) + (np.nan_to_num(steps) + offset) * seconds_per_step
    moments = pa.array(seconds.clip(*WRITABLE).round().astype("M8[s]"), mask=np.isnan(steps))
    return moments.cast(pa.date32()) if seconds_per_step >= DAY else moments
