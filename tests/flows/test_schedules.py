import base64
import http.client
import json
import re
import signal

import pytest
import torch

pytestmark = pytest.mark.slow
OFTEN = "--cron '* * * * * */12'"  # the sixth field counts seconds


def get(url, path, **headers):
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.request("GET", path, headers=headers)
    reply = connection.getresponse()
    return reply.status, reply.read().decode(), reply.headers


def test_up_serves_both_interfaces_to_their_owner_only(site, up):
    password = base64.b64encode((site.home / "tokens/prefect-password").read_bytes()).decode()
    assert get(up.prefect, "/api/admin/version")[0] == 401
    status, _, headers = get(
        up.prefect, "/api/admin/version", Authorization=f"Basic {password}", Origin="http://a.test"
    )
    assert (status, headers["access-control-allow-origin"]) == (200, None)
    assert "<html" in get(up.prefect, "/")[1].lower()
    assert "<html" in get(up.mlflow, "/")[1].lower()
    experiments = "/api/2.0/mlflow/experiments/search?max_results=9"
    assert json.loads(get(up.mlflow, experiments)[1])["experiments"]
    assert get(up.mlflow, experiments, Host="a.test")[0] == 403
    assert get(up.mlflow, "/ajax-api/3.0/mlflow/assistant/config")[0] == 404


def test_schedules_fire_on_their_own_workers_and_follow_the_data(site, up):
    cpu, gpu = site.start("worker"), site.start("worker --queue gpu")
    create = f"schedule create {OFTEN} {site.cohort()} {site.QUICK}"
    site.run(f"{create} name=card compute=gpu seed=0,1")
    gpu.expect("Model +models:/card/1" if torch.cuda.is_available() else "Failed +This run asks for a GPU")
    assert torch.cuda.is_available() or "ingest" not in gpu.out
    assert "no schedule" in site.run("schedule remove card").out

    assert re.search(r"nightly +run .* cpu +active", site.run(f"{create} name=nightly").out)
    cpu.expect("models:/nightly/1")
    cpu.expect("Skipped")
    assert site.versions("nightly") == [1]
    site.cohort(subjects=slice(50))
    cpu.expect("models:/nightly/2")
    assert "paused" in site.run("schedule pause nightly").out
    assert site.champion("nightly") == 2
    assert "50 subjects" in cpu.out
    assert "GPU" not in cpu.out
    assert "nightly" not in gpu.out
    workers = site.query("mlflow", "select value from tags where key = 'prefect.worker' and value like 'cpu %'")
    assert len(workers) == 2

    assert cpu.stop(signal.SIGTERM).ends(0).err == ""
    gpu.stop(signal.SIGKILL)
    assert up.stop(signal.SIGTERM).ends(0).err == ""
    site.wait_for(lambda: not site.processes())
    assert b"patient-" not in b"".join(path.read_bytes() for path in site.home.glob("prefect/prefect.db*"))
