import re
import signal

import distributed
import pandas as pd
import pytest

from leaspy_flows.config.composition import compose
from leaspy_flows.config.schema import Config
from leaspy_flows.orchestration.workers import Cluster
from leaspy_flows.runtime.failures import Failure
from leaspy_lib.errors import InputError

pytestmark = pytest.mark.slow
GRID = "model.source_dimension=0,1 seed=0,1,2"


@pytest.fixture(scope="module")
def line(site, up):
    return f"sweep {site.cohort()} {site.QUICK}"


@pytest.fixture(scope="module")
def local(site, line):
    """Stopped with SIGKILL after its first member, then started again."""
    first = site.start(f"{line} {GRID} name=local output=local compute.workers=2", PAUSE_AT="^done")
    first.paused().stop(signal.SIGKILL)
    site.wait_for(lambda: len(site.processes()) == 2)  # `up` and its server
    return first, site.run(f"{line} {GRID} name=local output=local compute.workers=2")


def children(site, parent):
    sql = f"select status from runs natural join tags where key='mlflow.parentRunId' and value='{parent}'"
    return [status for (status,) in site.query("mlflow", sql)]


def parameters(folder):
    return {path.parent.name: path.read_text() for path in folder.glob("*/parameters.csv")}


def test_an_interrupted_sweep_does_only_what_is_missing(site, local):
    second = local[1]
    before, after = (set(re.findall("^done +(.*)", each.out, re.M)) for each in local)
    assert before and after and not before & after
    statuses = children(site, second.run_id)
    assert statuses.count("FINISHED") == 6
    assert set(statuses) <= {"FINISHED", "KILLED"}
    assert second.out.count("ingest") == 1
    assert second.err == ""


def test_a_sweep_ranks_its_members_and_registers_the_best(site, local):
    table = pd.read_csv(site.work / "local/ranking.csv")
    assert list(table["rank"]) == [1, 2, 3, 4, 5, 6]
    assert table.query("status == 'converged'")["scaled_crps"].is_monotonic_increasing
    assert (site.work / "local/ranking.png").read_bytes().startswith(b"\x89PNG")
    assert site.query("mlflow", "select run_id from model_versions where name='local'") == [(table["run"][0],)]
    runs = [table.loc[table["member"].str.contains(f"seed=0.*dimension={number}"), "run"].item() for number in (0, 1)]
    differing = site.call(f"compare {' '.join(runs)}").partition("differs")[2].partition("metric")[0]
    assert differing.split() == ["model.source_dimension", "0", "1"]
    assert "identical" in site.call(f"reproduce {runs[1]}")


def test_each_member_goes_through_the_tasks_of_a_run(site, local):
    last = "select id from flow_run where state_type = 'COMPLETED' and name like 'local%'"
    site.wait_for(
        lambda: site.query("prefect", f"select 1 from task_run where flow_run_id in ({last}) and name like 'register%'")
    )
    tasks = {name for (name,) in site.query("prefect", f"select name from task_run where flow_run_id in ({last})")}
    for title in re.findall("^done +(.*)", local[1].out, re.M):
        assert {f"{stage} {title}" for stage in ("fit", "personalize", "simulate", "evaluate", "upload")} <= tasks


def test_a_shrunken_cohort_does_not_replace_a_ranking(site, local):
    before = (site.work / "local/ranking.csv").read_bytes()
    refused = site.run(
        f"run -m {site.cohort('few.csv', slice(7))} model=logistic seed=0,1 name=local output=local", status=2
    )
    assert "shrunk from 40 subjects to 7" in refused.err
    assert (site.work / "local/ranking.csv").read_bytes() == before


def test_dask_gives_the_same_numbers_though_a_worker_is_killed(site, line, local):
    address = f"tcp://127.0.0.1:{site.free_port()}"
    on_loopback = "--no-dashboard --dashboard-address 127.0.0.1:0"
    scheduler = site.tool(f"distributed.cli.dask_scheduler --host {address} {on_loopback}")
    worker = f"distributed.cli.dask_worker {address} --host 127.0.0.1 --nthreads 1 --no-nanny {on_loopback} --name"
    scheduler.expect("Scheduler at")
    sweep = site.start(f"{line} {GRID} name=dask output=dask compute.scheduler={address}")
    sweep.expect("^Waiting .* no worker")
    doomed = site.tool(f"{worker} doomed", PAUSE_AT="^import leaspy_flows").paused()  # it has taken a stage
    spared = site.tool(f"{worker} spared --resources GPU=1")
    doomed.stop(signal.SIGKILL)

    with distributed.Client(address, set_as_default=False) as client:
        sweep.ends()
        tables = [pd.read_csv(site.work / name / "ranking.csv").drop(columns="run") for name in ("local", "dask")]
        pd.testing.assert_frame_equal(*tables, check_exact=True)
        assert sorted(parameters(site.work / "local").values()) == sorted(parameters(site.work / "dask").values())
        assert children(site, sweep.run_id) == ["FINISHED"] * 6

        plain = site.tool(f"{worker} plain")
        plain.expect("Registered to")
        [config] = compose(Config, ["compute=gpu", f"compute.scheduler={address}"])
        cluster = Cluster(config.compute)
        assert {cluster.call(lambda _: distributed.get_worker().name, config) for _ in range(6)} == {"spared"}
        cluster.close()
        spared.stop(signal.SIGKILL)
        site.wait_for(lambda: len(client.nthreads()) == 1)
        cluster = Cluster(config.compute)
        with pytest.raises(InputError, match="no Dask worker offers"):
            cluster.check(config.compute)
    scheduler.stop(signal.SIGKILL)
    with pytest.raises(Failure, match=r"connection to the Dask scheduler .* was lost"):
        cluster.call(print, config.changed({"compute.device": "cpu"}))
    cluster.close()
    plain.stop(signal.SIGKILL)


def test_a_bad_member_or_a_dead_process_spares_the_others(site, line):
    sweep = site.start(f"{line} model.source_dimension=0,9,1 name=mixed output=mixed compute.workers=1")
    [process] = site.wait_for(lambda: [p for p in site.processes() if "--multiprocessing-fork" in p.cmdline()])
    process.kill()
    sweep.ends(1)
    assert re.fullmatch("Error: 1 of 3 members failed.*\n", sweep.err)
    assert re.search("Failed +model.source_dimension=9: .*source", sweep.out)
    assert sorted(children(site, sweep.run_id)) == ["FAILED", "FINISHED", "FINISHED"]
    why = pd.read_csv(site.work / "mixed/ranking.csv")["error"].iloc[-1]
    assert why in sweep.out and why.encode() not in site.stored()
    assert site.champion("mixed") == 1


def test_ctrl_c_stops_a_sweep_and_its_fits_at_once(site, line):
    sweep = site.start(f"{line} seed=0,1,2 algorithm.n_iter=50000 name=endless")
    running = "select 1 from runs where status = 'RUNNING'"
    site.wait_for(lambda: len(site.query("mlflow", running)) >= 2)
    assert sweep.stop(signal.SIGINT).ends(130).err.startswith("Interrupted")
    assert not site.query("mlflow", running)
    site.wait_for(lambda: len(site.processes()) == 2)
