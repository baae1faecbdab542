"""Which column plays which part."""

import difflib
from collections import Counter
from dataclasses import dataclass

from leaspy_lib.data import limits
from leaspy_lib.data.layout import FIRST_VISIT, PREVIOUS_VISIT, Layout
from leaspy_lib.data.names import BEYOND, key, matches
from leaspy_lib.data.outcome import Outcome
from leaspy_lib.data.reader.cells import Reader

RESERVED = ["ID", "TIME", "EVENT_TIME", "EVENT_BOOL", "EVENT_AFTER", "TREATMENT_START"]  # by `Data.to_dataframe`

Places = list[tuple[Reader, str]]  # a column, in each table that has it


@dataclass
class Event:
    time: Places
    cause: Places
    after: Places
    by_visit: bool  # whether `cause` is the status at each visit, whose time is then the event's


@dataclass
class Roles:
    """Columns under their names in the tables. One that is lacking has been reported, and has no place."""

    ids: Places
    time: Places
    baseline_age: Places
    zero_date: Places  # of birth or of entry
    event: Event | None
    treatment_start: Places
    covariates: dict[str, Places]
    visit_covariates: dict[str, Places]
    outcomes: dict[str, tuple[Places, Outcome]]
    limit_flags: dict[str, Places]  # by outcome


def find_roles(readers: list[Reader], layout: Layout) -> Roles:
    """Match the settings to the table of visits, which comes first, and to the table of subjects."""
    visits = readers[:1]
    ids = [place for reader in readers for place in _find([reader], layout.id_column, "`id_column`")]
    time = _find(visits, layout.time_column, "`time_column`")
    entry_date = None if layout.entry_date == FIRST_VISIT else layout.entry_date
    outcomes = layout.outcomes or _remaining_columns(visits[0], layout)
    roles = Roles(
        ids,
        time,
        _find(readers, layout.baseline_age, "`baseline_age`"),
        _find(readers, layout.birth_date, "`birth_date`") + _find(readers, entry_date, "`entry_date`"),
        _event(readers, layout, time) if _wants_events(readers, layout) else None,
        _find(readers, layout.treatment_start or _if_spare("TREATMENT_START", readers), "`treatment_start`"),
        {name: _find(readers, name, "`covariates`") for name in layout.covariates},
        {name: _find(visits, name, "`visit_covariates`") for name in layout.visit_covariates},
        {name: (_find(visits, name, "`outcomes`"), outcome) for name, outcome in outcomes.items()},
        _limit_flags(visits, layout, list(outcomes)),
    )
    _check_names(readers, layout)
    _check_clashes(roles, visits[0])
    return roles


def _remaining_columns(visits: Reader, layout: Layout) -> dict[str, Outcome]:
    names = visits.table.names
    taken = {"", *map(key, [*layout.columns, *RESERVED[2:], *(name + BEYOND for name in names)])}
    outcomes = {name: Outcome() for name in names if key(name) not in taken}
    limits.check_limit(len(outcomes), limits.OUTCOMES, "outcomes")
    if not outcomes:
        visits.problems.append("No column is left for an outcome. Add one, with its name in the header.")
    return outcomes


def _if_spare(name: str, readers: list[Reader]) -> str | None:
    """A column that `Data.to_dataframe` writes is read without being asked for, unless it has been given a role."""
    there = any(name in reader.table.names for reader in readers)
    return name if there and not matches(name, readers[0].layout.columns) else None


def _event(readers: list[Reader], layout: Layout, visit_time: Places) -> Event:
    setting = ', or set data_type="visit" to do without events'
    time = _find(readers, layout.event_time_column, "`event_time_column`" + setting)
    by_visit = [(id(reader), name) for reader, name in time] == [(id(reader), name) for reader, name in visit_time]
    cause = _find(readers[:1] if by_visit else readers, layout.event_column, "`event_column`" + setting)
    after = layout.event_after or _if_spare("EVENT_AFTER", readers)
    return Event(
        time,
        cause,
        _find(readers, None if after == PREVIOUS_VISIT else after, "`event_after`"),
        by_visit and bool(cause),
    )


def _limit_flags(visits: list[Reader], layout: Layout, outcomes: list[str]) -> dict[str, Places]:
    written = {key(name): name for name in visits[0].table.names if name.endswith(BEYOND)}
    flags = {name: written[key(name + BEYOND)] for name in outcomes if written and key(name + BEYOND) in written}
    for name, column in layout.limit_columns.items():
        if not (found := matches(name, outcomes)):
            _find(visits, name, "`limit_columns`")
        flags |= dict.fromkeys(found, column)
    return {name: _find(visits, column, "`limit_columns`") for name, column in flags.items()}


def _check_names(readers: list[Reader], layout: Layout) -> None:
    """A misspelt name would leave codes among the measurements."""
    for name in layout.missing if isinstance(layout.missing, dict) else ():
        if not matches(name, layout.columns):
            _find(readers, name, "`missing`")
    for name in layout.references:
        if not matches(name, [*layout.covariates, *layout.visit_covariates]):
            readers[0].problems.append(f"`references` names {name!r}, which is no covariate. List it in `covariates`.")


def _wants_events(readers: list[Reader], layout: Layout) -> bool:
    if layout.data_type:
        return layout.data_type == "joint"
    names = [layout.event_time_column, layout.event_column]
    asked = names != RESERVED[2:4] or layout.event_labels is not None or layout.event_after is not None
    return asked or any(matches(name, reader.table.names) for name in names for reader in readers)


def _find(readers: list[Reader], name: str | None, setting: str) -> Places:
    if name is None:
        return []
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
    event = [roles.event.time, roles.event.cause] if roles.event and not roles.event.by_visit else []
    others = [roles.ids, roles.time, *event, *roles.covariates.values(), *roles.visit_covariates.values()]
    used = [*others, *(places for places, _ in roles.outcomes.values())]
    uses = Counter(name for places in used for reader, name in places if reader is visits)
    visits.problems += [
        f"Column {name!r} has two roles in the settings. Keep one." for name, number in uses.items() if number > 1
    ]
    visits.problems += [
        f"The name {name!r} is reserved, so it cannot be an outcome or covariate. Rename the column, or leave it out."
        for name in (*roles.outcomes, *roles.covariates, *roles.visit_covariates)
        if name in RESERVED
    ]
