import re
import signal
import uuid

import httpx
import pytest
import torch

pytestmark = pytest.mark.slow
YEARLY = "--cron '0 6 29 2 *'"


def get(url, auth=None, **headers):
    return httpx.get(url, auth=auth, headers=headers, trust_env=False, timeout=60)


def test_up_serves_both_interfaces_to_their_owner_only(site, up):
    assert get(f"{up.prefect}/api/admin/version").status_code == 401
    reply = get(f"{up.prefect}/api/admin/version", up.login, Origin="http://a.test")
    assert (reply.status_code, reply.headers.get("access-control-allow-origin")) == (200, None)
    assert "<html" in get(up.prefect, Accept="*/*").text.lower()

    experiments = f"{up.mlflow}/api/2.0/mlflow/experiments/search?max_results=9"
    for url in (up.mlflow, experiments, f"{up.mlflow}/get-artifact?path=model&run_uuid=1", f"{up.mlflow}/graphql"):
        assert {get(url, login).status_code for login in (None, ("leaspy", "wröng"), ("leaspy", ""))} == {401}
    alias = {"name": "nightly", "alias": "champion", "version": "1"}
    assert (
        httpx.post(f"{up.mlflow}/api/2.0/mlflow/registered-models/alias", json=alias, trust_env=False).status_code
        == 401
    )
    assert "<html" in get(up.mlflow, up.login).text.lower()
    assert get(experiments, ("anyone", ":".join(up.login))).json()["experiments"]
    assert get(experiments, up.login, Host="a.test").status_code == 403
    assert get(experiments, up.login, Origin="http://127.0.0.1:1").status_code == 403
    assert get(f"{up.mlflow}/ajax-api/3.0/mlflow/assistant/config", up.login).status_code == 404


def test_each_interface_leads_to_the_other_whatever_their_ports(up):
    run = uuid.uuid4()
    assert get(f"{up.prefect}/mlflow/3/abc").headers["location"].startswith(f"{up.mlflow}/#/experiments/3/runs/abc?")
    assert get(f"{up.mlflow}/prefect/{run}", up.login).headers["location"] == f"{up.prefect}/runs/flow-run/{run}"


def test_a_date_that_never_comes_is_refused(site, up):
    assert "No date matches" in site.run("schedule create --cron '0 6 31 2 *' name=never", status=2).err


def test_late_runs_give_way_to_the_newest_and_go_to_their_own_queue(site, up):
    every_second = "--cron '* * * * * *'"
    site.run(f"schedule create {every_second} {site.cohort()} {site.QUICK} name=card compute=gpu seed=0,1")
    site.wait_for(lambda: len(site.query("prefect", "select 1 from flow_run where state_name = 'Superseded'")) > 2)
    gpu = site.start("worker --queue gpu")
    gpu.expect("Model +models:/card/1" if torch.cuda.is_available() else "Failed +This run asks for a GPU")
    assert torch.cuda.is_available() or "ingest" not in gpu.out
    first = "select min(expected_start_time) from flow_run where"
    assert site.query("prefect", f"{first} run_count > 0") > site.query("prefect", f"{first} state_name = 'Superseded'")
    gpu.stop(signal.SIGKILL)
    assert "no schedule" in site.run("schedule remove card").out


def test_a_schedule_follows_a_growing_cohort_and_shows_that_it_held_back(site, up):
    worker = site.start("worker")
    created = site.run(f"schedule create {YEARLY} {site.cohort()} {site.QUICK} name=nightly output=nightly")
    assert re.search(r"nightly +run .* cpu +active", created.out)
    assert [site.fire(up, "nightly"), site.fire(up, "nightly"), site.versions("nightly")] == [
        "Completed",
        "Skipped",
        [1],
    ]
    site.cohort(subjects=slice(50))
    assert (site.fire(up, "nightly"), site.champion("nightly")) == ("Completed", 2)
    assert len(site.query("mlflow", "select 1 from tags where key = 'prefect.worker' and value like 'cpu %'")) == 2

    site.call("models rollback nightly")
    results = {path: path.read_bytes() for path in (site.work / "nightly").iterdir()}
    site.cohort(subjects=slice(7))
    assert (site.fire(up, "nightly"), site.champion("nightly")) == ("HeldBack", 1)
    assert {path: path.read_bytes() for path in (site.work / "nightly").iterdir()} == results

    (site.work / "nightly").rename(site.work / "archive")  # now only the champion is in its way
    assert [site.fire(up, "nightly"), site.fire(up, "nightly")] == ["HeldBack", "HeldBack"]
    assert (site.versions("nightly"), site.champion("nightly")) == ([1, 2, 3], 1)
    listing = site.run("schedule pause nightly").out
    assert re.search(r"nightly .* paused +HeldBack\n\nnightly. .*shrunk from 40 subjects to 7", listing)

    assert worker.stop(signal.SIGTERM).ends(0).err == ""
    assert up.stop(signal.SIGTERM).ends(0).err == ""
    site.wait_for(lambda: not site.processes())
    assert b"patient-" not in site.stored()
