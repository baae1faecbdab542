"""The reference files as they are, and the studies that start from a fitted model."""

import json
import shlex

import pandas as pd
import pytest

from leaspy_lib import Data, load
from leaspy_lib.models import LogisticModel

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("file", "settings", "subjects", "table", "column"),
    [
        ("paquid.csv", "experiment=paquid_joint", 500, "risks", "cif_1"),
        (
            "pbcseq.csv",
            "data=pbcseq model=logistic model.source_dimension=2",
            312,
            "individual_parameters",
            "sources_1",
        ),
        ("leaspy-joint.csv", "data=file model=joint", 17, "risks", "survival"),
        (
            "leaspy-mixture.csv",
            "data=file model=mixture model.source_dimension=1",
            1000,
            "individual_parameters",
            "cluster",
        ),
    ],
)
def test_raw_files_need_only_configuration(site, up, raw_cohorts, file, settings, subjects, table, column):
    name, path = file.removesuffix(".csv"), shlex.quote(str(raw_cohorts / file))
    run = site.run(f"run {settings} data.path={path} name={name} output={name} report=false evaluation=none")
    assert run.err == ""
    assert json.loads((site.work / name / "metrics.json").read_text())["n_subjects"] == subjects
    site.call(f"predict models:/{name}@champion {path} --horizon 1,3 --output {name}.csv")
    forecast = pd.read_csv(site.work / f"{name}.csv")
    assert len(forecast) == 2 * subjects * len(load(site.work / name / "model.json").outcomes)
    assert forecast.eval("lower <= estimate <= upper").all()
    assert pd.read_csv(site.work / f"{name}_{table}.csv")[column].notna().all()


def test_studies_run_from_a_model_file(site, up):
    site.cohort()
    LogisticModel().fit(Data.read(site.work / "visits.csv")).save(site.work / "truth.json")
    recovery = site.start("recovery truth.json study.n_subjects=40 study.replicates=3 output=studies")
    trial = site.run("trial truth.json study.sample_sizes=[10,400] study.trials=300 study.slowing=0.5 output=studies")
    assert recovery.ends().err + trial.err == ""
    recovered = pd.read_csv(site.work / "studies/recovery.csv", index_col="parameter")
    assert recovered.loc["tau_mean", "fits"] == 3
    small, large = pd.read_csv(site.work / "studies/trial.csv").query("enrolment == 'all'")["power"]
    assert small < 0.6 < large
    with site.inside() as client:
        assert {file.path for file in client.list_artifacts(trial.run_id)} == {"trial.csv", "trial.png"}
        assert client.get_run(recovery.run_id).info.status == "FINISHED"
