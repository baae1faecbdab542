import json

import numpy as np
import pandas as pd
import pytest

from leaspy_lib.data import Data, check_fittable, inspect_file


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
    assert "rises with time" in found.problems[0]


def test_a_table_that_cannot_be_read_is_still_described(visits, tmp_path):
    frame, baseline, visit = visits
    frame["ADAS"] = frame["ADAS"].astype(object).mask(frame.index == 2, "refused")
    found = inspected(frame.assign(age=baseline + visit, empty=None), tmp_path)
    assert found.data is None
    assert "'ADAS', row 6: not a number" in str(found)
    assert found.columns.loc["empty", "missing"] == 1


@pytest.mark.parametrize("name", ["paquid", "pbcseq", "leaspy-joint", "leaspy-mixture"])
def test_raw_cohorts_need_no_settings(name, cohorts):
    found = inspect_file(cohorts / f"raw/{name}.csv")
    assert found.problems == []
    assert 20 < found.data.times.min() < found.data.times.max() < 110
