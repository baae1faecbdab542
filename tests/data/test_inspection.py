import json

import numpy as np
import pandas as pd
import pytest

from leaspy_lib.data import Data, check_fittable, inspect_file

LIVER_SIGNS = ["ascites", "hepato", "spiders", "edema"]


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    subject, visit = np.arange(30).repeat(4), np.tile(np.arange(4), 30)
    return (
        pd.DataFrame(
            {
                "Centre": np.array(["Lyon", "Oslo"])[subject % 2],
                "Patient no.": [f"P{number:03}" for number in subject],
                "Visit": visit + 1,
                "MMSE (/30)": 30 - 4 * visit - rng.integers(0, 6, 120),
                "ADAS": (5 + 9 * visit + rng.uniform(0, 9, 120)).round(1),
            }
        ),
        60 + subject / 2,
        visit,
    )


def inspected(frame, tmp_path, **settings):
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",", index=False)
    (tmp_path / "a.csv").write_text("Memory clinic, export\n\n" + (tmp_path / "a.csv").read_text())
    return inspect_file(tmp_path / "a.csv", **settings)


def dates(years):
    return (pd.Timestamp("2010-01-20") + pd.to_timedelta(years * 365.25, "D")).strftime("%d/%m/%Y")


@pytest.mark.parametrize(
    "clock",
    [
        lambda baseline, visit: {"Age at visit": baseline + visit},
        lambda baseline, visit: {"Baseline age": baseline, "Months": 12 * visit},
        lambda baseline, visit: {"age": baseline, "time": 365.25 * visit},
        lambda baseline, visit: {"Seen on": dates(visit), "DOB": dates(-baseline)},
    ],
)
def test_suggested_settings_read_a_spreadsheet_with_its_own_names(clock, visits, tmp_path):
    frame, baseline, visit = visits
    frame.loc[5, "MMSE (/30)"] = -99
    found = inspected(frame.assign(**clock(baseline, visit)), tmp_path)
    assert found.problems == []
    assert found.settings["outcomes"] == {"MMSE (/30)": {"best": 30, "worst": 0}, "ADAS": {"best": 0, "worst": 45}}
    assert found.settings["missing"] == {"MMSE (/30)": [-99]}
    data = Data.read(tmp_path / "a.csv", **json.loads(json.dumps(found.settings)))
    check_fittable(data, bounded=True)
    assert data.times == pytest.approx(baseline + visit, abs=0.01)
    assert found.columns.loc["MMSE (/30)", "change"].startswith("falls")
    assert "30 subjects, 120 visits" in str(found)
    assert "P001" not in str(found)


def test_given_settings_win_and_problems_are_listed(visits, tmp_path):
    frame, baseline, visit = visits
    found = inspected(
        frame.assign(t=baseline + visit), tmp_path, time_column="t", outcomes={"ADAS": {"best": 70, "worst": 0}}
    )
    assert list(found.data.outcomes) == ["ADAS"]
    assert "rises with time" in found.notes[-1] and not found.problems


def test_a_table_that_cannot_be_read_is_still_described(visits, tmp_path):
    frame, baseline, visit = visits
    frame["ADAS"] = frame["ADAS"].astype(object).mask(frame.index == 2, "refused")
    found = inspected(frame.assign(age=baseline + visit, empty=None), tmp_path)
    assert found.data is None
    assert "'ADAS', row 6: not a number" in str(found)
    assert found.columns.loc["empty", "missing"] == 1


def test_only_measurements_are_outcomes(study, inspect):
    elapsed = study.year + np.random.default_rng(0).uniform(0, 0.2, len(study)) * (study.year > 0)
    age, base = study.entry + elapsed, study.groupby("ID").ADAS.transform("first")
    others = {
        "centred": (age - 65) / 10,
        "squared": ((age - 70) / 10) ** 2,
        "log_t": np.log1p(elapsed),
        "t_by_arm": elapsed * study.EVENT_BOOL,
        "to_go": study.EVENT_TIME - age,
        "occasion": study.year + 1,
        "CHG": study.ADAS - base,
        "d": (study.ADAS - base).where(study.year > 0),
        "relative": 100 * study.ADAS / base,
        "cognition_complete": np.where(study.index % 3, 2, 0),
        "dead": (study.year == 4) * study.EVENT_BOOL,
    }
    walk = {"walk_time": 10 + study.ADAS / 5 + study.index % 4}
    found = inspect(study[["ID", "MMSE", "ADAS"]].assign(**others, **walk, age=age))
    assert (found.settings["time_column"], list(found.settings["outcomes"])) == ("age", ["MMSE", "ADAS", "walk_time"])


@pytest.mark.parametrize(("column", "origin"), [("diagnosed", "first_visit"), ("randomised", "randomised")])
def test_a_constant_date_is_no_birth_date(column, origin, study, inspect):
    found = inspect(study[["ID", "ADAS"]].assign(seen=dates(study.year.to_numpy()), **{column: dates(np.zeros(300))}))
    assert ("birth_date" not in found.settings, found.settings["entry_date"]) == (True, origin)
    assert found.data.times == pytest.approx(study.year, abs=0.003)


def test_a_unit_that_the_file_does_not_show_is_asked_for(study, inspect):
    table = study[["ID", "ADAS"]].assign(TIME=6 * study.year, age=study.entry)
    found = inspect(table)
    assert (found.settings["time_unit"], found.data.times.max()) == (None, 24)
    assert "Is 'TIME' in years, months, weeks or days?" in found.notes[0]
    assert inspect(table, time_unit="months").data.times == pytest.approx(study.entry + study.year / 2)


def test_ages_in_whole_years_do_not_merge_visits(study, inspect):
    found = inspect(study[["ID", "ADAS"]].assign(age=(study.entry + study.year / 4) // 1, week=13 * study.year))
    assert (found.data.n_visits, list(found.data.outcomes), found.data.timeline.unit) == (300, ["ADAS"], "weeks")


def test_a_reversed_scale_is_announced(study, inspect):
    notes = inspect(study[["ID", "TIME", "MMSE", "ADAS"]]).notes
    assert any("['MMSE']" in note and "REVERSED" in note and "improve" in note for note in notes)


def test_a_slip_does_not_become_the_range(study, inspect):
    found = inspect(study[["ID", "TIME"]].assign(grade=(study.ADAS // 10).clip(0, 5).mask(study.index == 7, 101)))
    assert found.settings["outcomes"] == {"grade": {"best": 0, "worst": 5}}
    assert "'grade', row 9: outside the declared range" in found.problems[0]


def test_a_code_in_a_covariate_is_found(study, inspect):
    found = inspect(
        study.assign(school=study.school.mask(study.ID < "P02", 99)), covariates=["school"], incomplete="drop"
    )
    assert (found.settings["missing"], found.data.n_subjects) == ({"school": [99]}, 58)


@pytest.mark.parametrize("flags", [None, (1, 0), ("<", "="), ("yes", "no")])
def test_detection_limits(flags, study, inspect):
    low, table = study.ADAS < 22, study[["ID", "TIME", "MMSE"]].assign(ADAS=study.ADAS.clip(lower=22))
    table = table.assign(
        **{"BLQ": np.where(low, *flags)} if flags else {"ADAS": table.ADAS.astype(str).mask(low, "<22")}
    )
    data = inspect(table).data
    assert (list(data.outcomes), data.beyond.T.tolist()) == (["MMSE", "ADAS"], [[0] * 300, (-1 * low).tolist()])


@pytest.mark.parametrize(
    ("name", "time", "visits", "outcomes", "asks"),
    [
        ("aids", "obstime", 1405, ["CD4"], True),
        ("armd", "TIME", 1107, ["visual"], True),
        ("btheb", "months", 380, ["bdi"], False),
        ("cav", "TIME", 2595, ["grade"], True),
        ("leaspy-joint", "TIME", 157, ["Y0", "Y1", "Y2", "Y3"], False),
        ("leaspy-mixture", "TIME", 6000, [f"score_{k}_normalized" for k in range(1, 7)], False),
        ("paquid", "age", 2244, ["MMSE", "BVRT", "IST", "HIER", "CESD"], False),
        (
            "pbcseq",
            "day",
            1945,
            [*LIVER_SIGNS, "bili", "chol", "albumin", "alk.phos", "ast", "platelet", "protime", "stage"],
            False,
        ),
        ("prothro", "time", 2968, ["pro"], True),
        ("renal", "TIME", 8366, ["gfr", "haematocrit", "proteinuria"], True),
        ("uti", "Fup", 362, ["RNA"], True),
    ],
)
def test_raw_cohorts_need_no_settings(name, time, visits, outcomes, asks, cohorts):
    found = inspect_file(cohorts / f"raw/{name}.csv")
    assert (found.problems, found.settings["time_column"], found.data.n_visits) == ([], time, visits)
    assert (list(found.data.outcomes), sum("?" in note for note in found.notes)) == (outcomes, asks)
    if name == "uti":
        flags = pd.read_csv(cohorts / "raw/uti.csv").RNAcens
        assert [(found.data.beyond == sign).sum() for sign in (-1, 1)] == [(flags == code).sum() for code in (1, 2)]
