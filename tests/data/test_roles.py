"""Time's meaning, events, detection limits, treatments and covariates, as tables write them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from leaspy_lib.data import Data, Outcome, Timeline
from leaspy_lib.errors import InputError

NAN = np.nan


@pytest.mark.parametrize(
    ("column", "times", "settings", "timeline", "last"),
    [
        ("TIME", (70, 72), {}, Timeline("birth", "years"), 72),
        ("TIME", (0, 52), {}, Timeline("entry"), 52),
        ("TIME", (5, 6), {}, Timeline(), 6),
        ("TIME", (5, 6), {"time_origin": "birth", "time_unit": "years"}, Timeline("birth", "years"), 6),
        ("TIME", (0, 365.25 / 7), {"time_unit": "weeks"}, Timeline("entry", "weeks"), 1),
        ("month", (24, 36), {}, Timeline(), 36),
        ("age_months", (6, 18), {"time_unit": "months"}, Timeline("birth", "months"), 1.5),
        ("TIME", (0, 6), {"time_unit": "months", "baseline_age": "age"}, Timeline("birth", "months"), 60.5),
        (
            "TIME",
            ("bl", "m06"),
            {"time_unit": "months", "time_labels": {"BL": 0, "m06": 6}},
            Timeline("entry", "months"),
            0.5,
        ),
        ("TIME", ("2016-01-01", "2020-01-01"), {"entry_date": "first_visit"}, Timeline("entry", "years"), 4),
        (
            "TIME",
            ("2016-01-01", "2020-01-01"),
            {"entry_date": "in", "baseline_age": "age"},
            Timeline("birth", "years"),
            68,
        ),
    ],
)
def test_time_has_a_meaning_and_a_unit(column, times, settings, timeline, last):
    table = pd.DataFrame({"ID": "a", column: times, "age": 60, "in": "2012-01-01", "y": 1})
    data = Data.from_dataframe(table, time_column=column, outcomes=["y"], **settings)
    assert (data.timeline, data.times[-1]) == (timeline, pytest.approx(last))


@pytest.mark.parametrize(
    ("born", "seen"),
    [
        ("03/1960", "3/2020"),
        ("1960-03", "2020m3"),
        ("MAR1960", "March 2020"),
        ("1960MAR", "UNK-MAR-2020"),
        ("15MAR1960", "03/2020"),
        ("05JAN1960:10:30:00", "05jan2020 10:30:00"),
        ("1960-Jan-05", "5JAN2020:00:00:00.000"),
    ],
)
def test_dates_of_a_month_and_dates_with_a_clock(born, seen, read):
    assert read(f"ID,born,TIME,y\na,{born},{seen},1\n", birth_date="born").times.tolist() == [60]


@pytest.mark.parametrize(
    ("timeline", "amount", "unit", "years"),
    [
        (Timeline("entry", "months"), 6, "months", 0.5),
        (Timeline("entry", "months"), 2, "years", 2),
        (Timeline("birth", "years"), 2, None, 2),
        (Timeline("birth", "days"), 3, None, 3),
        (Timeline("entry"), 6, None, 6),
        (Timeline("entry", "months"), 6, None, "ambiguous.*6m for months, or 6y"),
        (Timeline("birth", "months"), 1, None, "ambiguous"),
        (Timeline("birth", "days"), 90, None, "ambiguous"),
        (Timeline("entry"), 6, "months", "`time_unit`"),
    ],
)
def test_durations(timeline, amount, unit, years):
    if isinstance(years, str):
        with pytest.raises(InputError, match=years):
            timeline.duration(amount, unit)
    else:
        assert timeline.duration(amount, unit) == years


def events(column, cells, **settings):
    table = pd.DataFrame({"ID": range(len(cells)), "TIME": 70, "y": 1, "EVENT_TIME": 75, column: cells})
    return Data.from_dataframe(table, event_column=column, **settings)


def test_cdisc_censoring_is_the_other_way_round():
    assert events("CNSR", [0, 1, 2]).events["EVENT_BOOL"].tolist() == [1, 0, 0]
    assert events("CNSR", [0, 1], event_labels={0: 0, 1: 1}).events["EVENT_BOOL"].tolist() == [0, 1]


@pytest.mark.parametrize("column", ["censored", "is_censored", "cens", "Alive"])
def test_a_name_that_may_mean_either_needs_labels(column):
    with pytest.raises(InputError, match="`event_labels`"):
        events(column, [0, 1])
    assert events(column, [0, 1], event_labels={1: 0, 0: 1}).events["EVENT_BOOL"].tolist() == [1, 0]


def test_events_have_names():
    labels = {"alive": 0, "transplant": 1, "dead": 2}
    assert events("status", list(labels), event_labels=labels).event_names == {1: "transplant", 2: "dead"}
    assert events("death", ["no", "yes"]).event_names == {1: "death"}
    assert events("status", [0, 1]).event_names == events("EVENT_BOOL", [0, 1]).event_names == {}
    assert events("status", [0, 1], event_names={"1": "graft failure"}).event_names == {1: "graft failure"}


def test_an_interval_from_a_column(read):
    content = "ID,TIME,y,L,EVENT_TIME,EVENT_BOOL\na,0,1,6,12,1\nb,0,1,12,12,1\nc,0,1,24,,0\nd,0,1,,6,1\n"
    found = read(content, event_after="L", time_unit="months").events
    assert_allclose(found, [[1, 1, 0.5], [1, 1, NAN], [2, 0, NAN], [0.5, 1, NAN]])
    with pytest.raises(InputError, match="'L', row 2: later than the event"):
        read(content.replace("6,12", "13,12"), event_after="L")


def test_an_interval_between_visits_beside_an_exact_death():
    ends = {"at a visit": (72, 1), "midway": (71, 1), "censored": (74, 0), "dead": (75, 2), "prevalent": (70, 1)}
    rows = [(name, age, 1, *end) for name, end in ends.items() for age in (70, 72, 74)]
    table = pd.DataFrame(rows, columns=["ID", "TIME", "y", "EVENT_TIME", "EVENT_BOOL"])
    found = Data.from_dataframe(table, event_after="previous_visit").events.loc[list(ends)]
    assert_allclose(found, [[72, 1, 70], [72, 1, 70], [74, 0, NAN], [75, 2, NAN], [70, 1, NAN]])


GRADE = {"event_time_column": "TIME", "event_column": "grade", "event_labels": {1: 0, 2: 1, 3: 1}}


def test_an_event_from_the_status_at_each_visit(read):
    content = "ID,TIME,grade\na,0,1\na,1,1\na,2,\na,3,2\na,4,1\nb,0,1\nb,5,1\n"
    data = read(content, outcomes=["grade"], event_after="previous_visit", **GRADE)
    assert_allclose(data.events, [[3, 1, 1], [5, 0, NAN]])
    assert (data.event_names, data.n_visits) == ({1: "grade"}, 6)


def test_intervals_of_raw_cohorts(cohorts):
    dementia = {"time_column": "age", "event_time_column": "agedem", "event_column": "dem", "outcomes": ["MMSE"]}
    recorded = Data.read(cohorts / "raw/paquid.csv", **dementia).events
    found = Data.read(cohorts / "raw/paquid.csv", event_after="previous_visit", **dementia).events.dropna()
    middles = (found["EVENT_AFTER"] + found["EVENT_TIME"]) / 2
    assert len(found) == recorded["EVENT_BOOL"].sum() - 3
    assert np.median(abs(middles - recorded["EVENT_TIME"][found.index])) < 1e-3  # PAQUID dates dementia midway
    cav = pd.read_csv(cohorts / "raw/cav.csv")
    found = Data.from_dataframe(cav, outcomes=["grade"], event_after="previous_visit", **GRADE).events.dropna()
    assert_allclose(found["EVENT_TIME"], cav[cav.grade > 1].groupby("ID").TIME.min())
    assert (found["EVENT_AFTER"] < found["EVENT_TIME"]).all()


@pytest.mark.parametrize(
    ("cells", "values", "signs"),
    [
        (["<50", ">1700", "60"], [50, 1700, 60], [-1, 1, 0]),
        (["<= 0,5", "≥2", "1,5"], [0.5, 2, 1.5], [-1, 1, 0]),
        (["<50", "<50", "<20"], [50, 50, 20], [-1, -1, -1]),
    ],
)
def test_bounds_written_in_the_cell(cells, values, signs, read):
    data = read("ID;TIME;y\na;1;{}\na;2;{}\na;3;{}\n".format(*cells))
    assert (data.values[:, 0].tolist(), data.beyond[:, 0].tolist(), data.beyond.dtype) == (values, signs, np.int8)


def test_bounds_in_a_column_of_flags(read):
    content = "ID,TIME,y,flag\na,1,50,{}\na,2,70,{}\na,3,900,{}\n"
    for flags, labels in ((["<", "", ">"], None), ([1, 0, 2.0], {1: -1, 2: 1})):
        data = read(content.format(*flags), limit_columns={"y": "flag"}, limit_labels=labels)
        assert (list(data.outcomes), data.beyond[:, 0].tolist()) == (["y"], [-1, 0, 1])


def test_the_mean_of_a_bound_and_a_value_is_a_bound(read):
    data = read("ID,TIME,y\na,1,<50\na,1,70\n", duplicates="average")
    assert (data.values.tolist(), data.beyond.tolist()) == ([[60]], [[-1]])


def test_covariates_of_each_visit_and_a_treatment(read):
    content = "ID,TIME,x,y,dose,state,start\nb,0,1,2,0,off,\na,12,1,2,5,on,\na,0,1,,0,,6\na,0,,2,,off,\na,24,,,,,\n"
    data = read(content, visit_covariates=["dose", "state"], treatment_start="start", time_unit="months")
    assert data.visit_covariates.to_dict("list") == {"dose": [0, 5, 0], "state": ["off", "on", "off"]}
    assert_allclose(data.treatment_starts, [0.5, NAN])
    assert read("ID,TIME,y,dose\na,0,1,\na,1,1,5\n", visit_covariates=["dose"], incomplete="drop").times.tolist() == [1]


def test_a_reference_makes_categories_even_of_numbers(read):
    content = "ID,TIME,y,arm,site\na,0,1,Active,1\nb,0,1,Placebo,3\n"
    data = read(content, covariates=["arm", "site"], references={"ARM": "placebo", "site": 3})
    assert (data.references, data.covariates["site"].tolist()) == ({"arm": "Placebo", "site": "3"}, ["1", "3"])


def test_bands_of_a_covariate_stay_categories(read):
    data = read("ID,TIME,y,band\na,0,1,<65\nb,0,1,>=65\n", covariates=["band"])
    assert data.covariates["band"].tolist() == ["<65", ">=65"]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("ID,TIME,y\na,1,BLQ\na,2,<LOD\n", {}, "rows 2, 3: beyond a detection limit.*<50"),
        ("ID,TIME,y\na,<1,3\n", {}, "'TIME', row 2: not a number"),
        ("ID,TIME,y\na,1,<5\n", {"outcomes": {"y": Outcome(10, 20)}}, "outside the declared range"),
        ("ID,TIME,y,f\na,1,3,1\n", {"limit_columns": {"y": "f"}}, "not in `limit_labels`"),
        ("ID,TIME,y,f\na,1,,<\na,2,3,\n", {"limit_columns": {"y": "f"}}, "row 2: flags a value.*empty"),
        ("ID,TIME,y,d\na,1,3,\n", {"visit_covariates": ["d"]}, "'d', row 2: missing"),
        (
            "ID,TIME,y,d\na,1,3,1\na,1,3,2\n",
            {"visit_covariates": ["d"]},
            "rows 2, 3: differs between the rows of one visit",
        ),
        ("ID,TIME,y,d\na,1,3,1\na,2,3,2\n", {"covariates": ["d"]}, "`visit_covariates`"),
        ("ID,TIME,y,arm\na,1,3,A\n", {"covariates": ["arm"], "references": {"arm": "B"}}, "no category 'B'"),
        ("ID,TIME,y\na,1,3\n", {"references": {"y": "B"}}, "no covariate"),
        ("ID,TIME,y\na,bl,3\na,end,4\n", {"time_labels": {"bl": 0}}, "row 3: a label that is not in `time_labels`"),
        ("ID,TIME,y\na,1,3\n", {"keep_rows": {"flag": "Y"}}, "no column 'flag'"),
        ("ID,y1\na,3\n", {"wide": {"y": {"y1": 0, "y2": 1}}}, "Unknown column 'y2'.*`wide`"),
        ("", {"wide": {"y": {"y1": 0, "y2": 0}}}, "different times"),
        ("", {"test_column": "test"}, "needs both"),
        ("ID,Time,y\n" + "".join(f"{n},9,1\n{n},9,2\n" for n in range(9)), {}, "'Time' never changes.*`time_column`"),
    ],
)
def test_mistakes(content, settings, message, read):
    with pytest.raises(InputError, match=message):
        read(content, **settings)
