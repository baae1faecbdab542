"""Any table ends in a sound cohort or in our own error."""

from contextlib import suppress
from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from leaspy_lib.data import Data, Scope, check_fittable, inspect_file, write_csv
from leaspy_lib.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")
quick = settings(max_examples=100, deadline=None, derandomize=True, database=None)

ODD = ["", " ", "NA", "-99", "1,5", "1,234", "1e999", "nan", "x", "TRUE", '"', "03/04/2020", "1950-01-31", "=1", "\0"]
usual = st.integers(0, 3)
cells = st.one_of(usual, usual, usual, usual, st.sampled_from(ODD), st.floats(), st.text(max_size=3))
objects = st.one_of(cells, st.sampled_from([None, pd.NA, pd.NaT, True, date(2020, 1, 1), b"\xff", [1], 10**30, 1j]))
names = st.lists(st.sampled_from(["y", "z", "Y", "", "age", "EVENT_TIME", "EVENT_BOOL"]), max_size=3, unique=True)
options = st.sampled_from(
    [
        {},
        {"duplicates": "average", "incomplete": "drop"},
        {"outcomes": {"y": {"best": 3, "worst": 0.5, "log": True}}, "missing": [0]},
        {"covariates": ["z"], "decimal": ",", "duplicates": "average"},
        {"covariates": ["z"], "subjects": pd.DataFrame({"ID": [0, 1, None], "z": ["a", None, "b"]})},
        {"baseline_age": "age", "time_unit": "days", "incomplete": "drop"},
        {"birth_date": "age"},
        {"event_labels": {"x": 1, 0: 0}},
    ]
)


@st.composite
def tables(draw, cells):
    header = ["ID", "TIME", "w", *draw(names)]
    return header, draw(st.lists(st.lists(cells, min_size=len(header), max_size=len(header)), max_size=6))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "a.csv"


def check_sound(data):
    assert data.ids.is_unique and data.ids.is_monotonic_increasing
    assert data.starts[0] == 0 and data.starts[-1] == data.n_visits and (data.visit_counts > 0).all()
    assert np.isfinite(data.times).all() and (np.diff(data.times)[np.diff(data.subject_of_visit) == 0] > 0).all()
    assert np.isfinite(data.values).any(axis=1).all() and not np.isinf(data.values).any()
    for frame in (data.events, data.covariates):
        if frame is not None:
            frame = frame.drop(columns="EVENT_AFTER", errors="ignore")
            assert frame.index.equals(data.ids) and frame.notna().all(axis=None)
            assert np.isfinite(frame.select_dtypes("number")).all(axis=None)
    check_fittable(data, bounded=True)


@quick
@given(tables(objects), options)
def test_any_dataframe(table, options):
    with suppress(InputError):
        check_sound(Data.from_dataframe(pd.DataFrame(table[1], columns=table[0], dtype=object), **options))


@quick
@given(tables(cells), options, st.sampled_from(",;\t"), st.one_of(st.just(b""), st.binary(max_size=5)))
@example((["ID", "TIME", "w"], [["", "", ""]]), {}, ",", b"")
def test_any_file(path, table, options, delimiter, tail):
    path.write_bytes("\n".join(delimiter.join(map(str, row)) for row in [table[0], *table[1]]).encode() + tail)
    with suppress(InputError):
        check_sound(Data.read(path, **options))
    with suppress(InputError):
        assert str(inspect_file(path))


STANDARD = (
    "PARAMCD AVAL DTYPE ADY DV MDV EVID DVID CENS AMT CMT redcap_event_name redcap_repeat_instrument "
    "redcap_repeat_instance a_complete y y_m0 y_m6 y_BEYOND age age_1 age_2 dob date visit week test value BLQ "
    "EVENT_TIME EVENT_BOOL EVENT_AFTER TREATMENT_START"
)
kinds = st.sampled_from(
    [[0, 1], range(60), [1.5, 70, 99, -99, ""], ["<5", 7, 9], ["bl", "m6", ""], ["03/2020", "2021-01-31", ""], [""]]
)


@quick
@given(
    st.dictionaries(st.sampled_from(["TIME", *STANDARD.split()]), kinds, min_size=2, max_size=8),
    st.integers(1, 60),
    st.integers(1, 4),
)
def test_any_mixture_of_layouts(path, columns, n_rows, rows_each):
    rng = np.random.default_rng(n_rows)
    table = {name: rng.choice(np.array(cells, dtype=object), n_rows) for name, cells in columns.items()}
    pd.DataFrame({"ID": np.arange(n_rows) // rows_each, **table}).to_csv(path, index=False)
    found = inspect_file(path)
    assert str(found) and (found.problems or found.data)
    with suppress(InputError):
        check_sound(Data.read(path, duplicates="average", incomplete="drop"))
    if found.data:
        assert Scope.of(found.data).problems(found.data) == []


texts = st.text("ab01'=+-@,;\" \né", min_size=1, max_size=5).filter(lambda text: text == text.strip())
numbers = st.floats(-1e9, 1e9)


@quick
@given(st.lists(st.tuples(texts, numbers, numbers, numbers | st.none()), min_size=1, max_size=8), st.randoms())
def test_a_cohort_survives_shuffling_writing_and_reading(path, rows, random):
    def read(rows):
        return Data.from_dataframe(pd.DataFrame(rows, columns=["ID", "TIME", "=x", "y"]), duplicates="average")

    rows += [(subject, time, x / 3, y) for subject, time, x, y in rows[:2]]
    data = read(rows)
    assert set(zip(data.ids[data.subject_of_visit], data.times, strict=True)) == {row[:2] for row in rows}
    assert read(random.sample(rows, len(rows))).fingerprint() == data.fingerprint()
    write_csv(data.to_dataframe(), path)
    assert Data.read(path).fingerprint() == data.fingerprint()
