"""Times, events, covariates and duplicates, and what is said when they are wrong."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from leaspy_lib.data import Data, Outcome, check_fittable
from leaspy_lib.errors import InputError

EVENTS = "ID,TIME,y,EVENT_TIME,EVENT_BOOL\n"
DATES = {"time_column": "seen", "birth_date": "born"}


@pytest.mark.parametrize("index", [[], ["ID"], ["ID", "TIME"]])
def test_id_and_time_as_columns_or_index(index, frame):
    given = frame.set_index(index) if index else frame
    before = given.copy()
    data = Data.from_dataframe(given)
    assert_frame_equal(data.to_dataframe(), frame)
    data.values[:] = data.times[:] = 0
    assert_frame_equal(given, before)


@pytest.mark.parametrize("dtype", [int, float, "Int64", "category", object, str])
def test_numeric_ids_of_any_type(dtype):
    frame = pd.DataFrame({"ID": pd.Series([2, 10**15]).astype(dtype), "TIME": 70, "y": pd.array([1, 2], "Int8")})
    assert Data.from_dataframe(frame).ids.astype(str).tolist() == ["1000000000000000", "2"]


@pytest.mark.parametrize(("unit", "offset"), [("years", 2), ("months", 24), ("days", 730.5)])
def test_baseline_age_and_offset(unit, offset, read):
    content = f"ID,TIME,age,y,EVENT_TIME,EVENT_BOOL\na,0,70,0.1,{2 * offset},1\na,{offset},,0.2,,\n"
    data = read(content, baseline_age="age", time_unit=unit)
    assert (data.times.tolist(), data.events["EVENT_TIME"].tolist()) == ([70, 72], [74])
    assert read(content, baseline_age="age", time_unit=unit, event_time_unit="age").events.iloc[0, 0] == 2 * offset


@pytest.mark.parametrize(
    ("born", "seen", "day_first"),
    [
        ("1960-03-04", "2020-03-04", None),
        ("19600304", "2020/3/4 00:00", None),
        ("04MAR1960", "March 4, 2020", None),
        ("04/03/1960", "4.3.2020", True),
        ("03/04/1960", "2020-03-04T00:00:00Z", False),
        ("13/03/1960", "13 Mar 2020", None),
        ("3/13/1960", "3/13/2020", None),
    ],
)
def test_dates(born, seen, day_first, read):
    assert read(f"ID;born;seen;y\na;{born};{seen};1\n", day_first=day_first, **DATES).times.tolist() == [60]


def test_one_date_settles_the_order_of_all(read):
    content = "ID,born,seen,y,EVENT_TIME,EVENT_BOOL\na,13/03/1960,04/03/2020,1,05/03/2020,1\n"
    data = read(content, **DATES)
    assert (data.times[0] - 60, data.events.iloc[0, 0] - 60) == pytest.approx((-9 / 365.25, -8 / 365.25))


def test_dates_in_a_dataframe():
    frame = pd.DataFrame({"ID": ["a"], "born": pd.Timestamp("1960-03-04"), "seen": pd.Timestamp("2020-03-04"), "y": 1})
    assert Data.from_dataframe(frame, **DATES).times.tolist() == [60]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (("0", "1.0"), None),
        (("FALSE", "True"), None),
        (("no", "yes"), None),
        (("None", "DEAD"), {"none": 0, "dead": 1}),
    ],
)
def test_event_codes(cells, labels, read):
    data = read(EVENTS + "a,70,1,75,{}\nb,70,1,76,{}\n".format(*cells), event_labels=labels)
    assert data.events.to_dict("list") == {"EVENT_TIME": [75, 76], "EVENT_BOOL": [0, 1]}


def test_visits_after_the_event_and_no_censoring_are_valid(read):
    data = read(EVENTS + "a,70,1,71,1\na,72,1,71,1\nb,70,1,70,2\nc,70,1,65,1\n", data_type="joint")
    assert (data.n_visits, data.events["EVENT_BOOL"].tolist(), data.dropped) == (4, [1, 2, 1], {})


def test_visit_ignores_the_event_columns(read):
    data = read(EVENTS + "a,70,1,soon,-1\n", data_type="visit")
    assert (data.events, list(data.outcomes)) == (None, ["y"])


def test_a_second_table(read, tmp_path):
    (tmp_path / "people.csv").write_text(
        "id;sex;school;EVENT_TIME;EVENT_BOOL\nb;M;9,5;80;0\nz;F;9;81;0\n007;F;12;75;2\n"
    )
    data = read("ID,TIME,y\n007,70,1\nb,70,1\n", subjects=tmp_path / "people.csv", covariates=["sex", "school"])
    assert data.to_dataframe().to_numpy().tolist() == [["007", 70, 1, 75, 2, "F", 12], ["b", 70, 1, 80, 0, "M", 9.5]]
    assert data.dropped == {"subjects with no visit": 1}


def test_covariates_are_numbers_or_categories(read):
    content = "ID,TIME,y,drug,alleles,smokes\na,70,,None,0,TRUE\na,71,1,NA,,\nb,70,1,A,2+,FALSE\n"
    found = read(content, covariates=["drug", "alleles", "smokes"]).covariates
    assert found.to_dict("list") == {"drug": ["None", "A"], "alleles": ["0", "2+"], "smokes": [1, 0]}


def test_duplicates_are_merged_and_counted(read):
    content = "ID,TIME,x,y\na,70,1,\na,70,1,\na,70,,5\na,71,2,6\n"
    data = read(content)
    assert data.values.tolist() == [[1, 5], [2, 6]]
    assert data.dropped == {"exact duplicate rows": 1, "rows merged into one visit": 1}
    assert read(content + "a,70,4,\n", duplicates="average").values.tolist() == [[2.5, 5], [2, 6]]


def test_what_has_no_observed_value_is_dropped_and_counted(read):
    data = read("ID,TIME,y,sex\na,70,1,F\na,71,,F\na,,,F\nb,70,,\nc,,,M\n", covariates=["sex"])
    assert data.ids.tolist() == ["a"]
    assert data.dropped == {"visits with no observed outcome": 4, "subjects with no observed outcome": 2}


def test_incomplete_rows_and_subjects_can_be_dropped(read):
    content = "ID,TIME,y,sex\na,70,1,F\na,,1,F\n,72,1,F\nb,70,1,\nb,71,1,\n"
    data = read(content, covariates=["sex"], incomplete="drop")
    assert data.to_dataframe().to_numpy().tolist() == [["a", 70, 1, "F"]]
    assert data.dropped == {"rows with no ID or time": 2, "subjects with a missing baseline, event or covariate": 1}


def test_survivors_without_a_date_are_censored_on_request_and_never_dropped(read):
    content = "ID,TIME,y,EVENT_TIME,EVENT_BOOL\na,70,1,73,1\nb,70,1,,0\nb,72,1,,0\nb,75,,,0\n"
    with pytest.raises(InputError, match='censoring="last_visit"'):
        read(content, incomplete="drop")
    assert read(content, censoring="last_visit").events.to_numpy().tolist() == [[73, 1], [72, 0]]


def test_outcomes_as_plain_values(read):
    content, declared = "ID,TIME,y,note\na,70,3,x\n", {"y": Outcome(30, 1, log=True)}
    plain = {"best": 30, "worst": 1, "log": True}
    assert read(content, outcomes={"y": plain}).outcomes == declared
    assert read(content, outcomes=[{"name": "y", **plain}], decimal=None).outcomes == declared
    assert read(content, outcomes={"y": None}).outcomes == {"y": Outcome()}


PEOPLE = pd.DataFrame({"ID": ["a"], "sex": ["F"]})
MISTAKES = [
    ("Title\n\nID,TIME,y\n\na,70,high\n", {}, r"'y', row 5: not a number.*`missing`"),
    ('ID,TIME,y,n\na,70,1,"two\nlines"\na,71,x,\n', {"outcomes": ["y"]}, "'y', row 3: not a number"),
    ("ID,TIME,y\na,70,-99\n", {"outcomes": {"y": Outcome(30, 0)}}, "row 2: outside the declared range, 0 to 30"),
    ("ID,TIME,y\na,70,30.001\n", {"outcomes": {"y": Outcome(30, 0)}}, "outside the declared range"),
    ("ID,TIME,y\na,70,inf\na,71,1e300\n", {}, "rows 2, 3: infinite"),
    ("ID,TIME,y\na,70,12\na,71,TRUE\n", {}, "row 3: not a number"),
    ("ID,TIME,y\na,70,1\nb,70,1\na,70,2\n", {}, 'rows 2, 4: different measurements.*duplicates="average"'),
    ("ID,TIME,y\na,70,1\na,71,1\n,72,1\n", {}, "'ID', row 4: missing"),
    ("ID,TIME,y\na,70,1\na,,1\n", {}, "'TIME', row 3: missing"),
    ("ID,TIME,y\na,70,1\nTotal,70,1\n", {}, "row 3: a total"),
    ("ID,TIME,y\na,70,1\na,71\na,72,0,5\n", {}, "header has 3 cells, but not rows 3, 4"),
    ('ID,TIME,y,n\na,70,1,"open\na,71,1,\n', {"outcomes": ["y"]}, "quote in row 2"),
    ("ID,TIME,y\n", {}, "no rows"),
    ("ID,TIME,y\n,,\n", {}, "no rows"),
    ("ID,TIME\na,70\n", {}, "No column is left"),
    ("ID,TIME,y\na,70,\n", {}, "No value is observed"),
    ("ID,age,y\na,70,1\n", {}, "no column 'TIME'.*'age'.*`time_column`"),
    ("ID,TIME,MMSE\na,70,1\n", {"outcomes": ["MMS"]}, "no column 'MMS'. Did you mean 'MMSE'"),
    ("ID,TIME,y,y\na,70,1,2\n", {}, "2 columns are named like 'y'"),
    ("ID,age,TIME\na,70,1\n", {"time_column": "age"}, "reserved"),
    ("ID,TIME,y\na,70,1\n", {"outcomes": ["y"], "covariates": ["Y"]}, "two roles"),
    ("ID,TIME,y\na,2020-03-04,1\n", {}, "`birth_date`"),
    ("ID,born,seen,y\na,01/01/1950,03/04/2020,1\n", DATES, "'seen', row 2: ambiguous date.*`day_first`"),
    ("ID,born,seen,y\na,1950,31/02/2020,1\n", DATES, "(?s)'born', row 2: not a date.*'seen', row 2: not a date"),
    ("ID,born,seen,y\na,13/01/50,43831,1\n", DATES, "(?s)'born', row 2: not a date.*'seen', row 2: not a date"),
    ("ID,born,seen,y\na,2050-01-01,2020-01-01,1\n", DATES, "before the subject's birth"),
    (EVENTS + "a,70,1,75,-1\nb,70,1,75,1.5\nc,70,1,75,99\n", {}, "rows 2, 3, 4: unknown event code"),
    (EVENTS + "a,70,1,75,1\na,71,1,75,0\n", {}, "'EVENT_BOOL', rows 2, 3: differs"),
    (EVENTS + "a,70,1,75,1\na,71,1,76,1\n", {}, "'EVENT_TIME', rows 2, 3: differs"),
    (EVENTS + "a,70,1,75,1\nb,71,1,,0\n", {}, "'EVENT_TIME', row 3: missing.*censored"),
    (EVENTS + "a,70,1,75,dead\n", {}, "`event_labels`"),
    (EVENTS + "a,70,1,75,lost\n", {"event_labels": {"dead": 1}}, "row 2: a label that is not in"),
    ("ID,TIME,y\na,70,1\n", {"data_type": "joint"}, "no column 'EVENT_TIME'"),
    ("ID,TIME,y,EVENT_TIME\na,70,1,75\n", {}, "no column 'EVENT_BOOL'"),
    ("ID,TIME,y,sex\na,70,1,F\na,71,1,M\n", {"covariates": ["sex"]}, "'sex', rows 2, 3: differs"),
    ("ID,TIME,y,sex\na,70,1,f\nb,70,1,F\nc,70,1,f\n", {"covariates": ["sex"]}, "row 3: a category spelled"),
    ("ID,TIME,MMSE\na,70,-99\n", {"missing": {"MMS": [-99]}}, "no column 'MMS'.*`missing`"),
    ("ID,TIME,y,sex\na,70,1,\n", {"covariates": ["sex"]}, "'sex' is missing for every subject"),
    ("ID,TIME,y,sex\na,70,1,F\nb,70,1,\n", {"covariates": ["sex"]}, "'sex', row 3: missing.*incomplete"),
    ("ID,TIME,y,z\na,1,1,9\nb,1,1,8\nc,1,1,7\nd,1,1,l2\n", {"covariates": ["z"]}, "'z', row 5: not a number"),
    ("ID,TIME,y\na,70,1\nb,70,1\n", {"covariates": ["sex"], "subjects": PEOPLE}, "row 3: the subject has no row"),
    ("ID,TIME,y,sex\na,70,1,M\n", {"covariates": ["sex"], "subjects": PEOPLE}, "'sex'.*differs"),
    ("", {"time_colum": "age"}, "Did you mean 'time_column'"),
    ("", {"time_unit": "day"}, "Did you mean 'days'"),
    ("", {"outcomes": {"y": {"best": 30, "worse": 0}}}, "Did you mean 'worst'"),
    ("", {"outcomes": {"y": {"best": 30}}}, "'y' is wrongly declared"),
    ("", {"baseline_age": "age", "birth_date": "born"}, "not both"),
]


@pytest.mark.parametrize(("content", "settings", "message"), MISTAKES, ids=[case[2] for case in MISTAKES])
def test_mistakes(content, settings, message, read):
    with pytest.raises(InputError, match=message):
        read(content, **settings)


def test_all_problems_come_at_once_without_patients_or_values(read):
    content = EVENTS + "Smith,70,-77,75,1\nSmith,71,unwell,75,1\nJones,70,3,75,44\nJones,70,4,75,44\nJones,,4,75,44\n"
    with pytest.raises(InputError, match="There are 6 problems") as caught:
        read(content, outcomes={"y": Outcome(30, 0), "absent": Outcome()})
    assert not any(word in str(caught.value) for word in ("Smith", "Jones", "77", "unwell", "44"))


def test_a_row_of_data_is_not_quoted_as_a_header(read):
    with pytest.raises(InputError, match="no column 'ID'") as caught:
        read("Smith,70.5,0.1\nSmith,71.5,0.2\n")
    assert "Smith" not in str(caught.value)


def test_raw_pbc(cohorts):
    data = Data.read(
        cohorts / "raw/pbcseq.csv",
        outcomes={"bili": Outcome(0.1, 50, log=True), "albumin": Outcome(9, 1)},
        covariates=["sex", "trt", "age"],
        **{"time_column": "day", "time_unit": "days", "baseline_age": "age"},
        **{"event_time_column": "futime", "event_column": "status"},
    )
    check_fittable(data, bounded=True)
    clean = Data.read(cohorts / "clean/pbc-events.csv")
    assert (data.n_subjects, data.n_visits) == (312, 1945)
    assert np.sort(data.times) == pytest.approx(np.sort(clean.times))
    assert np.sort(data.events, axis=0) == pytest.approx(np.sort(clean.events, axis=0))


def test_raw_paquid(cohorts):
    outcomes = {"MMSE": Outcome(30, 0), "IST": Outcome(40, 0), "BVRT": Outcome(15, 0)}
    settings = {"time_column": "age", "event_time_column": "agedem", "event_column": "dem"}
    data = Data.read(cohorts / "raw/paquid.csv", outcomes=outcomes, covariates=["CEP", "male"], **settings)
    check_fittable(data, bounded=True)
    clean = Data.read(cohorts / "clean/paquid.csv")
    assert data.dropped == {"visits with no observed outcome": 35}
    scaled = data.select(clean.outcomes).values
    assert scaled == pytest.approx(clean.values, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(("name", "decimal"), [("joint", "."), ("mixture", ",")])
def test_raw_leaspy_files(name, decimal, cohorts):
    path = cohorts / f"raw/leaspy-{name}.csv"
    expected = pd.read_csv(path, sep=";", decimal=decimal, dtype={"ID": str}).ffill()
    data = Data.read(path)
    check_fittable(data, bounded=True)
    assert_frame_equal(data.to_dataframe(), expected.sort_values(["ID", "TIME"], ignore_index=True), check_like=True)
