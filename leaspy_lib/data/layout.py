"""The settings that say how a table holds a cohort."""

import codecs
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, Self

from leaspy_lib.data import limits
from leaspy_lib.data.outcome import Outcome
from leaspy_lib.data.timeline import UNITS_PER_YEAR
from leaspy_lib.errors import InputError, unknown

CHOICES = {
    "data_type": ["visit", "joint"],
    "time_unit": [*UNITS_PER_YEAR],
    "event_time_unit": [*UNITS_PER_YEAR, "age"],
    "duplicates": ["error", "average"],
    "incomplete": ["error", "drop"],
    "censoring": ["error", "last_visit"],
    "decimal": [".", ","],
}


@dataclass(frozen=True)
class Layout:
    """The settings of `Data.read` and `Data.from_dataframe`."""

    data_type: str | None = None  # "visit" ignores events, "joint" needs them, None reads them if they are there
    outcomes: dict[str, Outcome] | None = None  # None: every other column, already on the model's scale
    covariates: list[str] = field(default_factory=list)
    id_column: str = "ID"
    time_column: str = "TIME"  # an age, an offset from `baseline_age`, or a date if `birth_date` is set
    time_unit: str = "years"
    baseline_age: str | None = None
    birth_date: str | None = None
    event_time_column: str = "EVENT_TIME"  # read like `time_column`
    event_time_unit: str | None = None  # if it differs from `time_unit`; "age" if it needs no conversion
    event_column: str = "EVENT_BOOL"
    event_labels: dict[str, int] | None = None  # label: 0 for censored, or the number of the cause
    subjects: Any = None  # a file or DataFrame with one row per subject
    subjects_sheet: str | int | None = None
    missing: list[str] | dict[str, list[str]] = field(default_factory=list)  # codes, for all columns or by column
    duplicates: str = "error"  # or "average", for different measurements at one subject and time
    censoring: str = "error"  # or "last_visit", for censored subjects without an event time
    incomplete: str = "error"  # or "drop", for rows without ID or time and subjects without event or covariate
    decimal: str | None = None
    day_first: bool | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    delimiter: str | None = None

    @classmethod
    def of(cls, **settings: Any) -> Self:
        """Checked settings from plain values, as a configuration file holds them. None stands for the default."""
        known = [setting.name for setting in fields(cls)]
        for name in settings:
            if name not in known:
                raise unknown("data setting", name, known)
        layout = cls(**{name: _checked(name, value) for name, value in settings.items() if value is not None})
        if layout.baseline_age and layout.birth_date:
            raise InputError("Set `baseline_age` for times since baseline, or `birth_date` for dates, but not both.")
        return layout

    @property
    def columns(self) -> list[str]:
        """Every column name that these settings mention."""
        named = [self.id_column, self.time_column, self.baseline_age, self.birth_date, *(self.outcomes or ())]
        return [name for name in (*named, self.event_time_column, self.event_column, *self.covariates) if name]


def _checked(name: str, value: Any) -> Any:
    match name, value:
        case _ if name in CHOICES:
            if not isinstance(value, str) or value not in CHOICES[name]:
                raise unknown(name, value, CHOICES[name])
            return value
        case "outcomes", _:
            return _outcomes(value)
        case "missing", Mapping():
            return {str(column): _texts(codes) for column, codes in value.items()}
        case "missing" | "covariates", _:
            return _texts(value)
        case "event_labels", Mapping() if all(isinstance(code, Integral) for code in value.values()):
            return {str(label): int(code) for label, code in value.items()}
        case "event_labels", _:
            raise InputError('`event_labels` maps each label to a whole number, as in {"alive": 0, "dead": 1}.')
        case "day_first", _ if not isinstance(value, bool):
            raise InputError("`day_first` must be true or false.")
        case "delimiter", _ if not (isinstance(value, str) and len(value.encode()) == 1 and value not in '"\r\n\0'):
            raise InputError("`delimiter` must be one character, such as ';'.")
        case "encoding", _:
            try:
                return codecs.lookup(str(value)).name
            except LookupError:
                raise InputError(f"Unknown encoding {value!r}. Try a name such as utf-8 or cp1250.") from None
        case "subjects", os.PathLike():
            return os.fspath(value)
        case "subjects" | "day_first" | "sheet" | "subjects_sheet", _:
            return value
    return str(value)


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return list(dict.fromkeys(map(str, items)))


def _outcomes(value: Any) -> dict[str, Outcome]:
    """From {name: declaration}, or from a list of names and of declarations that hold a `name`."""
    if not isinstance(value, Mapping):
        items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        if any(isinstance(item, Outcome) or (isinstance(item, Mapping) and "name" not in item) for item in items):
            raise InputError('Each outcome needs its column\'s name, as in {"MMSE": Outcome(best=30, worst=0)}.')
        declarations = [dict(item) if isinstance(item, Mapping) else {"name": item} for item in items]
        value = {declaration.pop("name"): declaration for declaration in declarations}
        if len(value) < len(items):
            raise InputError("An outcome is listed twice in `outcomes`. Keep one declaration.")
    if not value:
        raise InputError("`outcomes` is empty. Name at least one column, or leave it out to read them all.")
    limits.check_limit(len(value), limits.OUTCOMES, "outcomes")
    return {str(name): _outcome(name, declaration) for name, declaration in value.items()}


def _outcome(name: str, declaration: Any) -> Outcome:
    if isinstance(declaration, Outcome):
        return declaration
    if declaration is not None and not isinstance(declaration, Mapping):
        raise InputError(f"Declare the outcome {name!r} by its best and worst values, as in Outcome(best=30, worst=0).")
    given = {setting: value for setting, value in (declaration or {}).items() if value is not None}
    for setting in given.keys() - vars(Outcome()).keys():
        raise unknown(f"setting of the outcome {name!r}:", setting, vars(Outcome()))
    try:
        return Outcome(**given)
    except InputError as error:
        raise InputError(f"The outcome {name!r} is wrongly declared. {error}") from None
