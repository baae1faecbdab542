import re

import distributed
import pandas as pd
import pytest

from leaspy_flows.config.composition import compose
from leaspy_flows.config.schema import Validation
from leaspy_flows.orchestration.workers import for_jobs
from leaspy_lib import Data, load
from leaspy_lib.evaluation import validate
from leaspy_lib.workers import spread

QUICK = "evaluation.folds=2"


@pytest.fixture(scope="module")
def champion(site):
    site.enter(f"{site.cohort(subjects=slice(80))} name=watched output=fit")
    return "models:/watched@champion"


def test_a_validation_is_logged_against_the_version_and_shown(site, up, champion):
    command = site.run(f"validate {champion} {site.cohort('other.csv', slice(80, 160))} {QUICK} output=other")
    assert re.search("Verdict +There is no sign", command.out) and "own training" not in command.out
    expected = validate(load(site.work / "fit/model.json"), Data.read(site.work / "other.csv"), folds=2).metrics
    written = pd.read_csv(site.work / "other/validation_metrics.csv", index_col="metric")["value"]
    assert written.to_dict() == pytest.approx(expected)
    with site.inside() as client:
        run, files = client.get_run(command.run_id), {file.path for file in client.list_artifacts(command.run_id)}
    assert run.data.metrics == pytest.approx(expected | {"degraded": 0})
    assert (run.info.status, run.data.tags["leaspy.validates"]) == ("FINISHED", "models:/watched/1")
    assert {"validation_errors.csv", "validation_cohort_differences.csv"} < files
    shown = site.call("models show watched").split("Validations")[1]
    assert command.run_id in shown and f"forecast error {expected['scaled_mae']:.3f}" in shown
    assert b"patient-" not in site.stored()


def test_the_scores_of_a_handful_stay_out_of_mlflow(site, up, champion):
    command = site.run(f"validate fit/model.json {site.cohort('few.csv', slice(200, 203))} {QUICK} output=few")
    assert "too few subjects" in command.out and (site.work / "few/validation_errors.csv").exists()
    with site.inside() as client:
        assert not client.get_run(command.run_id).data.metrics and not client.list_artifacts(command.run_id)


@pytest.mark.slow
def test_a_schedule_watches_the_champion_as_data_arrive(site, up, champion):
    data = site.cohort("cut.csv", slice(160))
    site.run(f"schedule validate {champion} --cron '0 6 29 2 *' {data} {QUICK}")
    worker = site.start("worker")
    assert site.fire(up, "watched-validation") == "Completed"
    worker.expect("in part the model's own training data")
    assert site.fire(up, "watched-validation") == "Skipped"

    table = pd.read_csv(site.work / "cut.csv")
    table.assign(memory=table["memory"].where(table.index % 2 == 0, table["memory"] / 4)).to_csv(
        site.work / "cut.csv", index=False
    )
    assert site.fire(up, "watched-validation") == "Degraded"
    assert "Failed" not in worker.stop().out
    shown = site.call("models show watched")
    assert "The model has degraded" in shown and "About 50% of the subjects are the model's own" in shown


@pytest.mark.slow
def test_folds_go_to_the_jobs_cluster(site):
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, worker_dashboard_address="127.0.0.1:0") as cluster, site.inside():
        [job] = compose(Validation, ["data=cognition", f"compute.scheduler={cluster.scheduler_address}"])
        with for_jobs(job):
            assert spread(lambda fold: (fold, distributed.get_worker().name), range(3)) == [(0, 0), (1, 0), (2, 0)]
