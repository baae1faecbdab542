"""However a study lays its table out, it gives the same cohort, read directly or through `inspect`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from leaspy_lib.data import Data, Outcome
from leaspy_lib.data.inspection.visit_names import columns_by_visit
from leaspy_lib.data.reader.inheritance import inherited
from leaspy_lib.data.reader.visits import sort_rows
from leaspy_lib.errors import InputError

SCORES = {"MMSE": Outcome(30, 0), "ADAS": Outcome(0, 70)}


def assert_is(data, study, names=("MMSE", "ADAS"), times="TIME", as_named=None):
    assert sorted(data.outcomes) == sorted(as_named or names)
    assert_allclose(data.times, study[times], atol=0.003)
    assert_array_equal(data.to_dataframe()[list(as_named or names)], study[list(names)])


def adam(study):
    """With a carried-forward row after every subject's last visit."""
    carried = study[study.year == 4].assign(year=5, DTYPE="LOCF")
    rows = pd.concat([study, carried]).melt(["ID", "year", "entry", "DTYPE"], ["MMSE", "ADAS"], "PARAMCD", "AVAL")
    base = rows.groupby(["ID", "PARAMCD"]).AVAL.transform("first")
    rows = rows.assign(ADY=(365.25 * rows.year).round() + 1, AVISITN=rows.year, BASE=base, CHG=rows.AVAL - base)
    return (
        rows.assign(STUDYID="S", SUBJID=rows.ID.str[-1])
        .rename(columns={"ID": "USUBJID", "entry": "AGE"})
        .drop(columns="year")
    )


ADAM = {"id_column": "USUBJID", "time_column": "ADY", "time_unit": "study_days", "baseline_age": "AGE"}


def test_cdisc(study, inspect):
    data = Data.from_dataframe(adam(study), **ADAM)
    assert_is(data, study)
    assert_array_equal(data.first_times, study.entry[::5])  # day 1 is the baseline itself
    assert data.dropped == {"derived rows, such as LOCF": 120}
    found = inspect(adam(study))
    assert_is(found.data, study)
    assert (found.problems, found.settings["test_column"]) == ([], "PARAMCD")
    kept = Data.from_dataframe(adam(study), conventions=False, test_column="PARAMCD", value_column="AVAL", **ADAM)
    assert kept.n_visits == 360


def test_a_test_is_one_however_it_is_spelled(study):
    table = adam(study)
    table.loc[[0, 1], "PARAMCD"] = ["mmse", "MMSE."]
    assert_is(Data.from_dataframe(table, **ADAM), study)


def test_sdtm(study, inspect):
    table = adam(study).query("DTYPE != 'LOCF'")[["USUBJID", "PARAMCD", "AVAL", "ADY", "AGE"]]
    table = table.set_axis(["USUBJID", "QSTESTCD", "QSSTRESN", "QSDY", "AGE"], axis=1).assign(QSSEQ=np.arange(600))
    assert_is(inspect(table).data, study)


def test_there_is_no_study_day_zero(read):
    data = read("ID,TIME,y\na,-1,1\na,1,2\na,2,3\n", time_unit="study_days")
    assert_allclose(data.times * 365.25, [-1, 0, 1])


@pytest.mark.parametrize("outcome", ["AVAL", "CHG"])
def test_tests_are_never_averaged(outcome, study):
    with pytest.raises(InputError, match=r"'PARAMCD' tells apart 2 tests.*\['ADAS', 'MMSE'\]"):
        Data.from_dataframe(adam(study), outcomes=[outcome], duplicates="average", **ADAM)


def test_choosing_tests_and_rows_of_a_long_table(study):
    table = adam(study).assign(ITTFL=lambda rows: np.where(rows.USUBJID == "P00", "N", "Y"))
    table.loc[1, "AVAL"] = -1
    data = Data.from_dataframe(
        table, outcomes={"mmse": Outcome(30, 0)}, keep_rows={"ITTFL": "Y"}, missing={"AVAL": -1}, **ADAM
    )
    assert_array_equal(data.values[:, 0], study.MMSE[5:])
    assert data.dropped["rows of other tests"] == 295
    one_test = Data.from_dataframe(table[table.PARAMCD == "ADAS"], outcomes=["AVAL"], **ADAM)
    assert_array_equal(one_test.values[:, 0], study.ADAS)


@pytest.mark.parametrize(
    ("test", "value", "lag"), [("variable", "value", 0), ("what", "how much", 0), ("Test", "Result", 0.1)]
)
def test_any_long_table(test, value, lag, study, inspect):
    table = study.melt(["ID", "TIME"], ["MMSE", "ADAS"], test, value)
    table.loc[table[test] == "ADAS", "TIME"] += lag
    data = inspect(table).data
    assert_array_equal(data.to_dataframe().ADAS.dropna(), study.ADAS)
    assert_array_equal(data.to_dataframe().MMSE.dropna(), study.MMSE)
    if not lag:
        with pytest.raises(InputError, match=f"differ in '{test}'.*`test_column`"):
            Data.from_dataframe(table, outcomes=[value])


def widened(study, columns, name):
    table = study.pivot(index=["ID", "entry"], columns="year", values=columns)
    return table.set_axis([name(*column) for column in table.columns], axis=1).reset_index()


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        (lambda score, year: f"{score}.{f'{12 * year}m' if year else 'pre'}", "months"),
        (lambda score, year: f"{score}_m{12 * year:02}" if year else score, "months"),
        (lambda score, year: f"Year {year} {score}" if year else f"Baseline {score}", "years"),
        (lambda score, year: f"{score}Y{year}".replace(score, score.title()), "years"),
    ],
)
def test_wide_with_times_in_the_names(name, unit, study, inspect):
    found = inspect(widened(study, ["MMSE", "ADAS"], name).rename(columns={"ID": "Patient"}))
    assert_is(found.data, study, times="year", as_named=list(found.data.outcomes))
    assert [name.upper() for name in found.data.outcomes] == ["MMSE", "ADAS"]
    assert (found.problems, found.data.timeline.unit) == ([], unit)


def test_wide_with_ages_in_columns(study, inspect):
    table = widened(
        study.rename(columns={"TIME": "age"}), ["age", "MMSE", "ADAS"], lambda name, year: f"{name}{year + 1}"
    )
    assert_is(inspect(table).data, study)


def test_wide_with_numbered_visits_asks_when_they_were(study, inspect):
    found = inspect(widened(study, ["MMSE", "ADAS"], lambda name, year: f"{name}_v{year}"))
    assert_is(found.data, study, times="year")
    assert any("When did each visit take place?" in note and "`wide`" in note for note in found.notes)


def test_wide_with_nothing_but_visits_in_the_names(study, inspect):
    found = inspect(widened(study, ["ADAS"], lambda _, year: f"Month {12 * year}" if year else "Baseline"))
    assert_is(found.data, study, ["ADAS"], "year", ["value"])


def test_numbers_that_belong_to_a_name_are_no_visit():
    names = ["CD4_w0", "CD4_w12", "CD8_w0", "CD8_w12", "age_bl", "APOE4"]
    assert columns_by_visit(names) == (
        {"CD4": {"CD4_w0": 0, "CD4_w12": 12}, "CD8": {"CD8_w0": 0, "CD8_w12": 12}},
        "weeks",
    )


def nonmem(study):
    """Two types of observation, a dose at every visit, and a lost sample with a placeholder."""
    observed = study.melt(["ID", "year"], ["MMSE", "ADAS"], "DVID", "DV").assign(EVID=0, MDV=0, AMT=0)
    observed["DVID"] = observed.DVID.map({"MMSE": 1, "ADAS": 2})
    doses = study[["ID", "year"]].assign(DVID=0, DV=0, EVID=1, MDV=1, AMT=100)
    lost = observed[:40].assign(year=lambda rows: rows.year + 0.5, DV=0, MDV=1)
    table = pd.concat([doses, observed, lost]).rename(columns={"year": "TIME"})
    return table.sort_values(["ID", "TIME"], kind="stable", ignore_index=True).assign(CENS=0)


def test_nonmem(study, inspect):
    table = nonmem(study)
    table.loc[[1, 2], "CENS"] = [1, -1]
    for data in (Data.from_dataframe(table), inspect(table).data):
        assert_is(data, study, times="year", as_named=["DV_1", "DV_2"])
        assert (data.beyond[0].tolist(), np.abs(data.beyond).sum()) == ([-1, 1], 2)


@pytest.mark.parametrize("absent", [["MDV"], ["MDV", "EVID"]])
def test_doses_are_no_observations(absent, study):
    table = nonmem(study).query("DVID < 2 and TIME % 1 == 0").drop(columns=[*absent, "DVID"])
    assert_is(Data.from_dataframe(table), study, ["MMSE"], "year", ["DV"])


def test_monolix_with_dots(read):
    content = "ID,TIME,AMT,Y,YTYPE,CENS\na,0,100,.,.,.\na,0,.,5,1,1\na,0,.,7,2,0\na,1,.,6,1,0\n"
    data = read(content)
    assert data.to_dataframe().fillna(-9).to_numpy().tolist() == [["a", 0, 5, 7, -1], ["a", 1, 6, -9, 0]]


def test_cens_alone_is_no_detection_limit(read):
    assert read("ID,TIME,y,CENS\na,70,1,1\n", outcomes=["y"]).beyond is None


def redcap(study, own_dates):
    """A row of demographics, and a row for each instance of two repeating forms."""
    seen = pd.Timestamp("2010-01-20") + pd.to_timedelta((365.25 * study.year).round(), "D")
    born = pd.Timestamp("2010-01-20") - pd.to_timedelta((365.25 * study.entry).round(), "D")
    rows = pd.DataFrame(
        {"study_code": study.ID, "redcap_repeat_instrument": None, "redcap_repeat_instance": study.year + 1}
    )
    status = np.where(study.index % 7, 2, 0)
    forms = [
        rows.assign(redcap_repeat_instance=None, dob=born, consent_date=seen, demographics_complete=2)[::5],
        rows.assign(redcap_repeat_instrument="mmse", mmse_date=seen, MMSE=study.MMSE, mmse_complete=status),
        rows.assign(redcap_repeat_instrument="adas", ADAS=study.ADAS, adas_complete=status),
    ]
    if own_dates:
        forms[2]["adas_date"] = seen + pd.Timedelta(days=30)
    return pd.concat(forms).sort_values("study_code", kind="stable")


def test_redcap_forms_that_share_a_date(study, inspect):
    assert_is(inspect(redcap(study, own_dates=False)).data, study)


def test_redcap_forms_with_dates_of_their_own(study, inspect):
    found = inspect(table := redcap(study, own_dates=True))
    frame = found.data.to_dataframe()
    assert (found.problems, list(found.data.outcomes)) == ([], ["MMSE", "ADAS"])
    assert_allclose(frame.dropna(subset="MMSE")[["TIME", "MMSE"]], study[["TIME", "MMSE"]], atol=0.003)
    assert_allclose(frame.dropna(subset="ADAS").TIME, study.TIME + 30 / 365.25, atol=0.003)
    with pytest.raises(InputError, match=r"'mmse_date'.*missing, though"):
        Data.from_dataframe(table, id_column="study_code", time_column="mmse_date", birth_date="dob", outcomes=SCORES)


def test_redcap_events_give_the_time(study, inspect):
    events = np.where(study.year, "month_" + (12 * study.year).astype(str) + "_arm_1", "baseline_arm_1")
    table = pd.DataFrame(
        {"record_id": study.ID, "redcap_event_name": events, "age": study.entry.where(study.year == 0)}
    )
    assert_is(inspect(table.join(study[["MMSE", "ADAS"]])).data, study)


def test_new_subjects_come_in_the_training_layout_or_in_the_plain_one(study, inspect):
    needs = {"outcomes": SCORES, "data_type": "visit"}
    wide = widened(study, ["MMSE", "ADAS"], lambda name, year: f"{name}_y{year}").rename(columns={"entry": "age"})
    for table, first_visits in (
        (wide, wide[["ID", "age", "MMSE_y0", "ADAS_y0"]]),
        (adam(study), adam(study).query("ADY == 1")),
    ):
        trained_on = inspect(table).settings
        for new in (first_visits, study[::5]):
            assert_is(Data.from_dataframe(new, **inherited(new, trained_on, needs)), study[::5])


quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
scores = st.none() | st.integers(0, 30)


@quick
@given(
    st.dictionaries(
        st.tuples(st.sampled_from("abc"), st.integers(0, 3)), st.tuples(st.integers(0, 30), scores), min_size=1
    ),
    st.randoms(),
)
def test_long_wide_and_plain_tables_are_one_cohort(visits, random):
    plain = pd.DataFrame([(*key, *row) for key, row in visits.items()], columns=["ID", "TIME", "MMSE", "ADAS"])
    long = plain.melt(["ID", "TIME"], var_name="test").sample(frac=1, random_state=random.randrange(99))
    wide = plain.pivot(index="ID", columns="TIME")
    columns = {name: {f"{name}{time}": time for time in wide[name]} for name in SCORES}
    wide.columns = [f"{name}{time}" for name, time in wide.columns]
    cohorts = [
        Data.from_dataframe(plain, outcomes=SCORES),
        Data.from_dataframe(long, outcomes=SCORES, test_column="test", value_column="value"),
        Data.from_dataframe(wide, outcomes=SCORES, wide=columns),
    ]
    assert len({data.fingerprint() for data in cohorts}) == 1


@quick
@given(st.lists(st.tuples(st.integers(0, 4), st.floats(-9, 9), st.booleans()), min_size=1))
def test_rows_sort_by_subject_and_then_time(rows):
    subject, times, kept = map(np.array, zip(*rows, strict=True))
    order = sort_rows(subject, times, kept)
    assert sorted(order) == np.flatnonzero(kept).tolist()
    assert [rows[row][:2] for row in order] == sorted(row[:2] for row in rows if row[2])
