"""Runs that are refused, interrupted or killed, and servers that go away."""

import re
import signal
import time

import pandas as pd
import pytest

from leaspy_lib import load

pytestmark = pytest.mark.slow
STAGES = ["ingest", "fit", "personalize", "simulate", "evaluate", "register"]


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
    assert site.query("prefect", "select state_type from task_run") == [("COMPLETED",)] * 24
    assert len(list(site.work.glob("results/together/*/model.json"))) == 4
    assert not site.processes()

    killed = site.start(f"{line} algorithm.n_iter=50000")
    killed.expect("^fit")
    assert len(site.processes()) == 2
    killed.stop(signal.SIGKILL)
    site.wait_for(lambda: not site.processes())  # its server leaves by itself
    assert ("RUNNING",) in site.query("mlflow", "select status from runs")
    site.call("models list")
    assert sorted(site.query("mlflow", "select status from runs")) == [("FINISHED",)] * 4 + [("KILLED",)]


def test_a_run_killed_at_each_stage_is_recovered(site, line):
    line += " name=killed output=killed"
    for stage in STAGES:
        command = site.start(line)
        command.expect(f"^{stage}")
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
    from leaspy_lib.estimation.checkpoint import SECONDS_BETWEEN_WRITES

    line += " name=long evaluation.folds=0 algorithm.n_iter=300"
    command = site.start(line)
    command.expect("^fit")
    while not list(site.home.glob("checkpoints/*.checkpoint")):  # time passes, and costs no processor
        time.sleep(0.3)
        command.process.send_signal(signal.SIGSTOP)
        time.sleep(SECONDS_BETWEEN_WRITES / 2)
        command.process.send_signal(signal.SIGCONT)
        assert command.process.poll() is None
    assert command.stop(signal.SIGTERM).ends(130).err.startswith("Interrupted")
    assert not site.query("mlflow", "select 1 from runs where status = 'RUNNING'")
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
    command = user.start(line, **servers)
    command.expect("^fit")
    command.process.send_signal(signal.SIGSTOP)
    server.stop()
    command.process.send_signal(signal.SIGCONT)
    assert "safe in" in command.ends(1).err
    assert command.out.count("register") == 3  # tried again twice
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
