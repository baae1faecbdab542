"""The analysis of a trial, as a tracked flow."""

import pandas as pd
import pytest

from leaspy_lib import Data, Outcome
from leaspy_lib.examples import example_path
from leaspy_lib.models import LogisticModel
from leaspy_lib.studies import treatment_effect

pytestmark = pytest.mark.slow


def write_trial(site, subjects):
    """With telling IDs, and arms that YAML would take for a truth value and a number."""
    visits = pd.read_csv(example_path("cognition-trial"))
    visits = visits[visits["ID"].isin(visits["ID"].unique()[subjects])]
    visits = visits.assign(ID="patient-" + visits["ID"], dosed=visits["arm"].map({"placebo": "No", "drug": "10"}))
    visits.to_csv(site.work / "trial.csv", index=False)
    (site.work / "trial.yaml").write_text(
        "path: trial.csv\ntime_column: MONTH\noutcomes: {FAQ: {best: 0, worst: 30}}\n"
    )
    return "effect data=trial.yaml study.arm=dosed study.control=No name=trial"


def test_a_trial_goes_from_its_table_to_a_tracked_result(site, up):
    run = site.run(f"{write_trial(site, slice(None))} study.strata=[region] model=logistic seed=2 output=effect")
    data = Data.read(
        site.work / "trial.csv", time_column="MONTH", outcomes={"FAQ": Outcome(0, 30)}, covariates=["dosed", "region"]
    )
    expected = treatment_effect(data, "dosed", "No", LogisticModel(), 2, strata=["region"]).table
    pd.testing.assert_frame_equal(
        pd.read_csv(site.work / "effect/effect.csv", dtype={"arm": str}, index_col="arm"), expected
    )
    assert run.err == "" and f"10 against No: progression is {expected['slowing'].iloc[0]:.0%} slower" in run.out
    assert "within 3 strata" in (site.work / "effect/report.html").read_text(encoding="utf-8")
    with site.inside() as client:
        tracked, files = client.get_run(run.run_id), {file.path for file in client.list_artifacts(run.run_id)}
    assert tracked.info.status == "FINISHED" and {"effect.csv", "effect_mmrm.csv", "effect.png"} <= files
    assert tracked.data.metrics["10/slowing"] == pytest.approx(expected["slowing"].iloc[0])
    assert b"patient-" not in site.stored()


def test_a_handful_of_subjects_stay_out_of_mlflow_and_no_other_report_is_overwritten(site, up):
    command = write_trial(site, slice(14))
    (site.work / "taken").mkdir()
    (site.work / "taken/report.html").write_text("mine")
    refused, run = site.start(f"{command} output=taken"), site.run(f"{command} output=small")
    assert "no trial's" in refused.ends(2).err and (site.work / "taken/report.html").read_text() == "mine"
    assert (site.work / "small/report.html").exists()
    with site.inside() as client:
        assert not client.list_artifacts(run.run_id) and not client.get_run(run.run_id).data.metrics
