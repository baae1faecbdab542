"""Runs that are refused, interrupted or killed, and servers that go away."""

import itertools
import re
import signal
import time
from pathlib import Path

import pandas as pd
import pytest

from leaspy_lib import load

pytestmark = pytest.mark.slow
STAGES = ["ingest", "fit", "evaluate", "publish", "upload", "register"]


@pytest.fixture(scope="module")
def line(site, up):
    return f"run {site.cohort()} {site.QUICK}"


def running(site):
    tables = ("flow_run", "task_run")
    in_prefect = [site.query("prefect", f"select name from {table} where state_type = 'RUNNING'") for table in tables]
    return [*site.query("mlflow", "select name from runs where status = 'RUNNING'"), *in_prefect[0], *in_prefect[1]]


def test_four_commands_share_an_empty_home(empty_site):
    site = empty_site
    line = f"run {site.cohort()} {site.QUICK} name=together"
    for command in [site.start(f"{line} seed={seed}") for seed in range(4)]:
        assert command.ends().err == ""
    assert sorted(site.versions("together")) == [1, 2, 3, 4]
    assert site.query("mlflow", "select status from runs") == [("FINISHED",)] * 4
    assert site.query("prefect", "select state_type from task_run") == [("COMPLETED",)] * 36
    assert len(list(site.work.glob("results/together/*/model.json"))) == 4
    assert not site.processes()

    killed = site.start(line, PAUSE_AT="^fit").paused()
    assert len(site.processes()) == 2
    killed.stop(signal.SIGKILL)
    site.wait_for(lambda: not site.processes())  # its server leaves by itself
    assert ("RUNNING",) in site.query("mlflow", "select status from runs")
    site.call("models list")
    assert sorted(site.query("mlflow", "select status from runs")) == [("FINISHED",)] * 4 + [("KILLED",)]


def test_a_server_whose_address_is_lost_makes_way_for_the_next(empty_site):
    """As when a full disk cuts the address short."""
    site = empty_site
    first = site.start("schedule list", PAUSE_AT="^import leaspy_flows.orchestration.engine").paused()
    (site.home / "prefect/address").write_text("")
    assert "no schedule" in site.run("schedule list").out
    first.stop(signal.SIGKILL)
    site.wait_for(lambda: not site.processes())

    (database := site.home / "prefect/prefect.db").write_bytes(database.read_bytes()[:20_000])
    for log in site.home.glob("prefect/prefect.db-*"):
        log.unlink()
    assert re.fullmatch("Error: .*prefect.db.* is damaged.*\n", site.run("schedule list", status=2).err)


def test_a_run_killed_at_each_stage_is_recovered(site, line):
    line += " name=killed output=killed"
    for stage in STAGES:
        command = site.start(line, PAUSE_AT=f"^{stage}").paused()
        assert command.stop(signal.SIGKILL).process.returncode == -signal.SIGKILL
        assert len(site.processes()) == 2  # `up` and its server
        assert site.champion("killed") is None
        if (site.work / "killed").exists():
            assert load(site.work / "killed/model.json").outcomes
            assert len(pd.read_csv(site.work / "killed/individual_parameters.csv")) == 40
    last = site.run(line)
    assert "taken from an interrupted run" in last.out
    site.wait_for(lambda: not running(site))
    assert (site.versions("killed"), site.champion("killed")) == ([1], 1)
    assert "identical" in site.call(f"reproduce {last.run_id}")
    assert not list(site.work.rglob("*.partial"))


def test_a_long_fit_resumes_from_its_checkpoint(site, line):
    line += " name=long evaluation.folds=0 algorithm.n_iter=100"
    assert site.start(line, PAUSE_AT="^fit").paused().stop(signal.SIGTERM).ends(130).err.startswith("Interrupted")
    assert not site.query("mlflow", "select 1 from runs where status = 'RUNNING'")

    def interrupt_at_checkpoint(new, target, replace=Path.replace):
        if replace(new, target).suffix == ".checkpoint":
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as monkey, pytest.raises(KeyboardInterrupt):
        monkey.setattr(time, "monotonic", itertools.count(time.monotonic()).__next__)  # each look takes a second
        monkey.setattr(Path, "replace", interrupt_at_checkpoint)
        site.analyse(line.removeprefix("run "))
    [checkpoint] = site.home.glob("checkpoints/*.checkpoint")
    checkpoint.with_suffix(".json").write_text('{"format": "leaspy-flow", "ver')  # a saved fit that is damaged
    resumed = site.run(line)
    assert "from the checkpoint" in resumed.out
    assert "identical" in site.call(f"reproduce {resumed.run_id}")


def test_bad_input_gets_one_message_no_retry_and_no_output(site, line):
    visits = pd.read_csv(site.work / "visits.csv").astype({"memory": object})
    visits.loc[3, "memory"] = "unwell"
    visits.to_csv(site.work / "bad.csv", index=False)
    refused = site.run("run data=file data.path=bad.csv output=bad", status=2)
    assert re.fullmatch("Error: .*'memory', row 5.*\n", refused.err)
    assert not re.search("Traceback|unwell|patient-", refused.err)
    assert not (site.work / "bad").exists()
    failed = "select run_count from task_run where state_type = 'FAILED'"
    assert site.wait_for(lambda: site.query("prefect", failed)) == [(1,)]


def test_a_refused_table_with_a_column_for_each_patient_leaves_no_id_in_the_stores(site, line):
    wide = pd.read_csv(site.work / "visits.csv").pivot_table("memory", "TIME", "ID")
    wide.to_csv(site.work / "wide.csv")
    assert "patient-" in site.run("run data=file data.path=wide.csv", status=2).err
    refusals = "select 1 from log where message like '%refused its input%' and name = 'prefect.flow_runs'"
    site.wait_for(lambda: site.query("prefect", refusals))
    assert b"patient-" not in site.stored()
    assert "patient-" in (site.home / "logs/errors.log").read_text()


def test_a_failed_write_is_tried_again_without_the_evaluation(site, line):
    (site.work / "blocked").mkdir()
    (site.work / "blocked/.partial").write_text("a file where the folder for staging should go")
    failed = site.run(f"{line} name=blocked output=blocked", status=1)
    assert [len(re.findall(f"^{stage}", failed.out, re.M)) for stage in ("fit", "evaluate", "publish")] == [1, 1, 3]
    assert "The publish stage failed" in failed.err


def test_the_users_own_servers_work_and_a_lost_one_loses_no_model(site, up, line, empty_site):
    """Prefect is that of another home; MLflow is a server that keeps its own artifacts."""
    user, port = empty_site, site.free_port()
    servers = {
        "PREFECT_API_URL": f"{up.prefect}/api",
        "PREFECT_API_AUTH_STRING": (site.home / "tokens/prefect-password").read_text(),
        "PREFECT_HOME": str(user.root / "prefect"),
        "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    }

    def mlflow_server():
        store = f"--backend-store-uri sqlite:///{user.root}/own.db --artifacts-destination {user.root}/own"
        started = user.tool(f"mlflow server --port {port} --workers 1 {store}", MLFLOW_SERVER_ENABLE_JOB_EXECUTION="0")
        started.expect("Uvicorn running")
        return started

    line = f"run {user.cohort()} {user.QUICK} name=remote output=results"
    server = mlflow_server()
    command = user.start(line, PAUSE_AT="^fit", **servers).paused()
    server.stop()
    command.process.send_signal(signal.SIGCONT)
    assert "safe in" in command.ends(1).err
    assert command.out.count("upload") == 3  # tried again twice
    saved = (user.work / "results/model.json").read_text()

    server = mlflow_server()
    assert "models:/remote/1" in user.run(line, **servers).out
    assert (user.work / "results/model.json").read_text() == saved
    with user.inside(**servers) as client:
        runs = client.search_runs([client.get_experiment_by_name("remote").experiment_id])
        assert [run.info.status for run in runs] == ["FINISHED", "KILLED"]
    assert "estimate" in user.call("predict models:/remote@champion visits.csv", **servers)
    assert not (user.home / "mlflow.db").exists()
    assert not (user.home / "prefect").exists()
    server.stop()


def test_a_second_core_changes_no_result_and_its_process_ends_with_the_command(empty_site):
    site, cores = empty_site, {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    line = f"run {site.cohort()} model=logistic compute.threads=2"
    killed = site.start(line, PAUSE_AT="^ingest", **cores).paused()
    assert len(site.processes()) == 3  # with its server and its fork
    killed.stop(signal.SIGKILL)
    site.wait_for(lambda: not site.processes())

    for workers in (1, 2):
        assert site.run(f"{line} compute.workers={workers} output={workers}", **cores).err == ""
        assert not site.processes()
    for name in ("evaluation_errors.csv", "report.html"):
        assert (site.work / "1" / name).read_bytes() == (site.work / "2" / name).read_bytes()
