"""The settings of a training table that also describe a table of new subjects."""

from typing import Any

from leaspy_lib.data.layout import Layout
from leaspy_lib.data.names import matches
from leaspy_lib.data.reader.formats import load_table

OF_THE_FILE = ["sheet", "encoding", "delimiter"]
ALWAYS = ["duplicates", "conventions", "trusted", "limit_labels"]
TIME = [
    "time_column",
    "time_labels",
    "time_unit",
    "time_origin",
    "baseline_age",
    "birth_date",
    "entry_date",
    "day_first",
]
# Each group holds if the new table has the column that its first setting names.
GROUPS = [["id_column"], TIME, ["test_column", "value_column"], ["treatment_start", "event_time_unit"]]


def inherited(source: Any, trained_on: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """`own`, and those of `trained_on` whose columns are there. So plain ID and TIME can always be read."""
    if not trained_on:
        return own
    trained = Layout.of(**trained_on)
    about_the_file = {name: own[name] for name in (*OF_THE_FILE, "id_column", "time_column") if name in own}
    table = load_table(source, Layout.of(**trained_on | dict.fromkeys(OF_THE_FILE) | about_the_file))
    wide = {
        stem: {name: time for name, time in visits.items() if table.find(name)} for stem, visits in trained.wide.items()
    }
    wide = {stem: visits for stem, visits in wide.items() if visits}
    columns = [*table.names, *wide, *([trained.time_column] if wide else [])]

    def has(name: str | None) -> bool:
        return bool(name and matches(name, columns))

    kept = [
        *ALWAYS,
        *(name for group in GROUPS if has(own.get(group[0], getattr(trained, group[0]))) for name in group),
    ]
    settings = {name: trained_on[name] for name in kept if name in trained_on} | {
        "wide": wide,
        "other_time_columns": [name for name in trained.other_time_columns if has(name) and "time_column" in kept],
        "keep_rows": {name: values for name, values in trained.keep_rows.items() if has(name)},
        "limit_columns": {name: flags for name, flags in trained.limit_columns.items() if has(flags)},
        "missing": trained.missing,
    }
    if isinstance(trained.missing, dict):
        needed = Layout.of(**settings | own).columns
        settings["missing"] = {name: codes for name, codes in trained.missing.items() if matches(name, needed)}
    return settings | own
