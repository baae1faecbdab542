"""The settings that say how a table holds a cohort."""

import codecs
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any, Self

from leaspy_lib.data import limits
from leaspy_lib.data.outcome import Outcome
from leaspy_lib.data.timeline import ORIGINS, UNITS_PER_YEAR
from leaspy_lib.errors import InputError, unknown

STUDY_DAYS = "study_days"  # CDISC's: the first is day 1, and the one before it is day −1
FIRST_VISIT, PREVIOUS_VISIT = "first_visit", "previous_visit"  # in place of a column's name
CHOICES = {
    "data_type": ["visit", "joint"],
    "time_unit": [*UNITS_PER_YEAR, STUDY_DAYS],
    "time_origin": ORIGINS,
    "event_time_unit": [*UNITS_PER_YEAR, STUDY_DAYS, "age"],
    "duplicates": ["error", "average"],
    "incomplete": ["error", "drop"],
    "censoring": ["error", "last_visit"],
    "decimal": [".", ","],
}
MAPPINGS = {
    "event_labels": 'each label to a whole number, as in {"alive": 0, "dead": 1}',
    "event_names": 'each cause to its name, as in {1: "transplant", 2: "death"}',
    "limit_labels": 'each flag to −1 (below the limit), 0 (exact) or 1 (above), as in {"ok": 0, "low": -1}',
    "limit_columns": 'an outcome to the column that flags its detection limits, as in {"RNA": "RNA_flag"}',
    "time_labels": 'the name of each visit to its time, as in {"baseline": 0, "m06": 6}',
    "references": 'a covariate to one of its categories, as in {"arm": "placebo"}',
    "keep_rows": 'a column to the values of the rows to read, as in {"ITTFL": ["Y"]}',
    "wide": 'a name to its columns and their different times, as in {"MMSE": {"mmse_bl": 0, "mmse_m6": 6}}',
}


@dataclass(frozen=True)
class Layout:
    """The settings of `Data.read` and `Data.from_dataframe`."""

    data_type: str | None = None  # "visit" ignores events, "joint" needs them, None reads them if they are there
    outcomes: dict[str, Outcome] | None = None  # None: every other column, already on the model's scale
    covariates: list[str] = field(default_factory=list)
    visit_covariates: list[str] = field(default_factory=list)  # those that change between visits
    references: dict[str, str] = field(default_factory=dict)  # covariate: the category that others are compared with
    id_column: str = "ID"
    time_column: str = "TIME"  # a number, or a date if `birth_date` or `entry_date` is set
    other_time_columns: list[str] = field(default_factory=list)  # for the rows in which `time_column` is empty
    time_labels: dict[str, float] | None = None  # a visit's name: its time
    time_unit: str | None = None  # None: times stand as they are, and count as years beside `baseline_age`
    time_origin: str | None = None  # "birth" or "entry"; None: as the other settings or the times show
    baseline_age: str | None = None
    birth_date: str | None = None
    entry_date: str | None = None  # a column, or "first_visit"
    event_time_column: str = "EVENT_TIME"  # read like `time_column`
    event_time_unit: str | None = None  # if it differs from `time_unit`; "age" if it needs no conversion
    event_column: str = "EVENT_BOOL"
    event_labels: dict[str, int] | None = None  # label: 0 for censored, or the number of the cause
    event_names: dict[int, str] = field(default_factory=dict)  # cause: its name, if `event_labels` do not give it
    event_after: str | None = None  # a column, or "previous_visit"; None: EVENT_AFTER, if it is there
    treatment_start: str | None = None  # read like the event time; None: TREATMENT_START, if it is there
    limit_columns: dict[str, str] = field(default_factory=dict)  # outcome: the column that flags a detection limit
    limit_labels: dict[str, int] | None = None  # flag: −1 for below the recorded value, 0 for exact, 1 for above
    test_column: str | None = None  # of a long table: it names the outcome that `value_column` holds
    value_column: str | None = None
    wide: dict[str, dict[str, float]] = field(default_factory=dict)  # name: {its column for a visit: the visit's time}
    keep_rows: dict[str, list[str]] = field(default_factory=dict)  # column: the values of the rows to read
    conventions: bool = True  # whether columns of CDISC, NONMEM, Monolix and REDCap have their usual meaning
    trusted: list[str] = field(default_factory=list)  # columns whose unusual values are right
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
        if layout.birth_date and (layout.baseline_age or layout.entry_date):
            other = "baseline_age" if layout.baseline_age else "entry_date"
            raise InputError(f"Set `{other}` for times since entry, or `birth_date` for ages, but not both.")
        if layout.time_origin == "entry" and (layout.birth_date or layout.baseline_age):
            raise InputError(
                "`birth_date` and `baseline_age` turn times into ages. Leave them out, or leave out `time_origin`."
            )
        if bool(layout.test_column) != bool(layout.value_column):
            raise InputError("A long table needs both `test_column`, which names the tests, and `value_column`.")
        return layout

    @property
    def columns(self) -> list[str]:
        """Every column name that these settings mention."""
        named = [
            *(self.id_column, self.time_column, *self.other_time_columns, *(self.outcomes or ())),
            *(self.baseline_age, self.birth_date, self.entry_date, self.treatment_start),
            *(self.event_time_column, self.event_column, self.event_after, *self.covariates, *self.visit_covariates),
            *(self.test_column, self.value_column, *self.limit_columns.values(), *self.keep_rows),
            *(column for visits in self.wide.values() for column in visits),
        ]
        return [name for name in named if name]


def _checked(name: str, value: Any) -> Any:
    match name, value:
        case _ if name in CHOICES:
            if not isinstance(value, str) or value not in CHOICES[name]:
                raise unknown(name, value, CHOICES[name])
            return value
        case "outcomes", _:
            return _outcomes(value)
        case "missing" | "keep_rows", Mapping():
            return {str(column): _texts(codes) for column, codes in value.items()}
        case "missing" | "covariates" | "visit_covariates" | "other_time_columns" | "trusted", _:
            return _texts(value)
        case "references" | "limit_columns", Mapping():
            return {str(column): str(text) for column, text in value.items()}
        case "event_labels", _ if _maps_to_numbers(value) and all(code % 1 == 0 for code in value.values()):
            return {str(label): int(code) for label, code in value.items()}
        case "event_names", Mapping() if all(str(cause).isdecimal() for cause in value):
            return {int(cause): str(text) for cause, text in value.items()}
        case "limit_labels", _ if _maps_to_numbers(value) and {*value.values()} <= {-1, 0, 1}:
            return {str(label): int(code) for label, code in value.items()}
        case "time_labels", _ if _maps_to_numbers(value):
            return _times(value)
        case "wide", Mapping() if all(_maps_to_numbers(v) and 0 < len(v) == len({*v.values()}) for v in value.values()):
            return {str(stem): _times(visits) for stem, visits in value.items()}
        case _ if name in MAPPINGS:
            raise InputError(f"`{name}` maps {MAPPINGS[name]}.")
        case "day_first" | "conventions", _ if not isinstance(value, bool):
            raise InputError(f"`{name}` must be true or false.")
        case "delimiter", _ if not (isinstance(value, str) and len(value.encode()) == 1 and value not in '"\r\n\0'):
            raise InputError("`delimiter` must be one character, such as ';'.")
        case "encoding", _:
            try:
                return codecs.lookup(str(value)).name
            except LookupError:
                raise InputError(f"Unknown encoding {value!r}. Try a name such as utf-8 or cp1250.") from None
        case "subjects", os.PathLike():
            return os.fspath(value)
        case "subjects" | "day_first" | "conventions" | "sheet" | "subjects_sheet", _:
            return value
    return str(value)


def _maps_to_numbers(value: Any) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(number, Real) and abs(float(number)) < limits.MAGNITUDE for number in value.values()
    )


def _times(value: Mapping[Any, float]) -> dict[str, float]:
    return {str(label): float(time) for label, time in value.items()}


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
