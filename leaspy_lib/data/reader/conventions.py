"""Columns to which CDISC, NONMEM, Monolix and REDCap give a meaning that changes how the others are read."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import BEYOND, key
from leaspy_lib.data.reader.cells import NO_CATEGORY, Reader
from leaspy_lib.data.reader.table import Cells, Table, is_blank, is_text, only_where

OBSERVATION_TYPES = ("DVID", "YTYPE", "OBSID", "OBSERVATION ID")
DOSING = ("MDV", "EVID", "AMT", "RATE", "ADDL", "II", "SS", "CMT", "CENS", "LIMIT")
REDCAP_KEYS = {
    "event": ("redcap_event_name", "Event Name"),
    "form": ("redcap_repeat_instrument", "Repeat Instrument"),
    "instance": ("redcap_repeat_instance", "Repeat Instance"),
}
REDCAP_BOOKKEEPING = r"^redcap_|_complete$|_timestamp$|^Complete\?|^(Event Name|Repeat Instrument|Repeat Instance)$"


def apply(table: Table, layout: Layout) -> tuple[Table, Layout]:
    """The table without the columns that have done their work, and the settings that they imply."""
    if is_pharmacometric(table, layout):
        table, layout = _pharmacometric(table, layout)
    if is_redcap(table):
        table = _without(
            _with_times_of_forms(table, layout), layout, [n for n in table.names if re.search(REDCAP_BOOKKEEPING, n)]
        )
    if not layout.test_column and (found := cdisc_columns(table)):
        layout = replace(layout, test_column=found[0], value_column=found[1])
    return table, layout


def is_filled(cells: Cells) -> np.ndarray:
    if not is_text(cells):
        return ~is_blank(cells)
    return ~is_blank(cells) & ~np.asarray(
        pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), pa.array(NO_CATEGORY))
    )


def _without(table: Table, layout: Layout, names: list[str | None] | list[str]) -> Table:
    mentioned = {key(name) for name in layout.columns}
    return table.with_columns({}, without=[name for name in names if name and key(name) not in mentioned])


def cdisc_columns(table: Table) -> tuple[str, str] | None:
    """The columns of tests and of values in ADaM's basic data structure, or in an SDTM findings domain."""
    domains = [name[:2] for name in table.names if name[2:].upper() == "TESTCD"]
    candidates = [
        (("PARAMCD", "PARAM"), ("AVAL",)),
        *(((f"{d}TESTCD",), (f"{d}STRESN", f"{d}STRESC", f"{d}ORRES")) for d in domains),
    ]
    for tests, values in candidates:
        if (value := table.find(*values)) and (test := table.find(*tests)):
            return test, value
    return None


def derived_rows(table: Table) -> np.ndarray:
    """ADaM names in DTYPE how a row was imputed or derived, and leaves it empty in a measured one."""
    if (kind := table.find("DTYPE")) and table.find("AVAL"):
        return is_filled(table[kind])
    return np.zeros(len(table.rows), dtype=bool)


def is_pharmacometric(table: Table, layout: Layout) -> bool:
    markers = ["MDV", "EVID", "DVID", "YTYPE"]
    if table.find("DV", "OBSERVATION"):
        markers += ["AMT", "CENS", "CMT", *OBSERVATION_TYPES]
    own = {key(name) for name in (layout.event_column, layout.id_column, *(layout.outcomes or ()), *layout.covariates)}
    return table.find(*(name for name in markers if key(name) not in own)) is not None


def _pharmacometric(table: Table, layout: Layout) -> tuple[Table, Layout]:
    """Empty the placeholders in rows that are no observation, and take up the types of observation and CENS."""
    reader = Reader(table, layout, [])

    def is_set(name: str | None) -> np.ndarray:
        return np.nan_to_num(reader.numbers(name)) != 0 if name else np.zeros(len(table.rows), dtype=bool)

    value = table.find(layout.value_column, "DV", "OBSERVATION", "Y", "OBS")
    unobserved = is_set(table.find("MDV")) | is_set(table.find("EVID"))
    if value and not table.find("MDV", "EVID"):  # a dose, unless the row has a measurement too
        unobserved |= is_set(table.find("AMT")) & ~is_set(value)
    if comments := (table.names[0] == "C" and is_text(table["C"])):
        unobserved |= np.asarray(pc.equal(table["C"], "C").fill_null(False))
    roles = {key(name) for name in (*layout.columns, *DOSING, *OBSERVATION_TYPES)} - {*map(key, layout.outcomes or ())}
    measured = [value] if value else [name for name in table.names if name and key(name) not in roles]
    table = table.with_columns({name: only_where(table[name], ~unobserved) for name in measured})
    if value and not layout.test_column and (test := table.find(*OBSERVATION_TYPES, "CMT")):
        tests = table.labels(test).codes[is_filled(table[value])]
        if len(np.unique(tests)) > 1 or not (layout.outcomes is None or key(value) in map(key, layout.outcomes)):
            layout = replace(layout, test_column=test, value_column=value)
    if value and (flags := table.find("CENS")) and key(flags) not in map(key, layout.columns):
        signs = -reader.numbers(flags)  # CENS is 1 for a value below the one recorded
        table = table.with_columns({value + BEYOND: pa.array(np.where(unobserved, 0, signs))})
        layout = replace(layout, limit_columns={value: value + BEYOND} | layout.limit_columns)
    bookkeeping = [table.find(name) for name in (*DOSING, *OBSERVATION_TYPES, *["C"] * comments)]
    return _without(table, layout, bookkeeping), layout


def is_redcap(table: Table) -> bool:
    return table.find(*REDCAP_KEYS["form"], *REDCAP_KEYS["instance"], REDCAP_KEYS["event"][0]) is not None


def _with_times_of_forms(table: Table, layout: Layout) -> Table:
    """A repeating form with no date of its own takes the time of the same instance, or else of the same event."""
    time, subject = table.find(layout.time_column), table.find(layout.id_column)
    event, form, instance = (table.find(*names) for names in REDCAP_KEYS.values())
    if not (time and subject and form and instance):
        return table
    timed, forms, reader = is_filled(table[time]), table.labels(form).codes, Reader(table, layout, [])
    borrows = (forms >= 0) & ~np.isin(forms, forms[timed])
    if borrows.any():
        for name in table.names:
            if name and not re.search(REDCAP_BOOKKEEPING, name) and reader.holds_dates(name):
                borrows &= ~np.isin(forms, forms[is_filled(table[name])])
    rows = pd.Series(np.arange(len(timed)), dtype=float)
    keys = [table.labels(name).codes for name in (subject, event) if name]
    lender = rows.where(timed).groupby([*keys, table.labels(instance).codes]).transform("first")
    if event:
        lender = lender.fillna(rows.where(timed & (forms < 0)).groupby(keys).transform("first"))
    return table.with_columns({time: table[time].take(lender.where(borrows).fillna(rows).to_numpy(int))})
