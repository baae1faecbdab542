"""Which column plays which part."""

import difflib
from collections import Counter
from dataclasses import dataclass

from leaspy_lib.data import limits
from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import key, matches
from leaspy_lib.data.outcome import Outcome
from leaspy_lib.data.reader.cells import Reader

RESERVED = ["ID", "TIME", "EVENT_TIME", "EVENT_BOOL"]  # the names that `Data.to_dataframe` writes

Places = list[tuple[Reader, str]]  # a column, in each table that has it


@dataclass
class Roles:
    """Columns under their names in the tables. One that is lacking has been reported, and has no place."""

    ids: Places
    time: Places
    origin: Places  # the baseline age or birth date
    event: tuple[Places, Places] | None  # time and code
    covariates: dict[str, Places]
    outcomes: dict[str, tuple[Places, Outcome]]


def find_roles(readers: list[Reader], layout: Layout) -> Roles:
    """Match the settings to the table of visits, which comes first, and to the table of subjects."""
    visits = readers[:1]
    ids = [place for reader in readers for place in _find([reader], layout.id_column, "`id_column`")]
    time = _find(visits, layout.time_column, "`time_column`")
    start = layout.birth_date or layout.baseline_age
    origin = _find(readers, start, "`birth_date`" if layout.birth_date else "`baseline_age`") if start else []
    event = None
    if _wants_events(readers, layout):
        setting = ', or set data_type="visit" to do without events'
        event = (
            _find(readers, layout.event_time_column, "`event_time_column`" + setting),
            _find(readers, layout.event_column, "`event_column`" + setting),
        )
    covariates = {name: _find(readers, name, "`covariates`") for name in layout.covariates}
    declared = layout.outcomes
    if declared is None:
        taken = {"", *map(key, layout.columns), "eventtime", "eventbool"}
        declared = {name: Outcome() for name in visits[0].table.names if key(name) not in taken}
        limits.check_limit(len(declared), limits.OUTCOMES, "outcomes")
        if not declared:
            visits[0].problems.append("No column is left for an outcome. Add one, with its name in the header.")
    outcomes = {name: (_find(visits, name, "`outcomes`"), outcome) for name, outcome in declared.items()}
    if isinstance(layout.missing, dict):  # a misspelt name would leave its codes among the measurements
        for name in layout.missing:
            if not matches(name, layout.columns):
                _find(readers, name, "`missing`")
    roles = Roles(ids, time, origin, event, covariates, outcomes)
    _check_clashes(roles, visits[0])
    return roles


def _wants_events(readers: list[Reader], layout: Layout) -> bool:
    if layout.data_type:
        return layout.data_type == "joint"
    names = [layout.event_time_column, layout.event_column]
    asked = names != RESERVED[2:] or layout.event_labels is not None
    return asked or any(matches(name, reader.table.names) for name in names for reader in readers)


def _find(readers: list[Reader], name: str, setting: str) -> Places:
    problems, places = readers[0].problems, []
    for reader in readers:
        found = matches(name, reader.table.names)
        places += [(reader, column) for column in found[:1]]
        if len(found) > 1:
            problems.append(f"{len(found)} columns{reader.suffix} are named like {name!r}. Rename all but one.")
    if not places:
        names = [column for reader in readers for column in reader.table.names if column]
        hint = ""
        if not any(column.lstrip("-")[:1].isdigit() for column in names):  # else it may be a row of data
            nearest = difflib.get_close_matches(name, names, n=1)
            hint = f" Did you mean {nearest[0]!r}?" if nearest else f" The columns are {names[:30]}."
        where = readers[0].suffix if len(readers) == 1 else ""
        problems.append(f"There is no column {name!r}{where}.{hint} Add it, or give the right name in {setting}.")
    return places


def _check_clashes(roles: Roles, visits: Reader) -> None:
    others = [roles.ids, roles.time, *(roles.event or ()), *roles.covariates.values()]
    used = [*others, *(places for places, _ in roles.outcomes.values())]
    uses = Counter(name for places in used for reader, name in places if reader is visits)
    visits.problems += [
        f"Column {name!r} has two roles in the settings. Keep one." for name, number in uses.items() if number > 1
    ]
    visits.problems += [
        f"The name {name!r} is reserved, so it cannot be an outcome or covariate. Rename the column, or leave it out."
        for name in (*roles.outcomes, *roles.covariates)
        if name in RESERVED
    ]
