"""One default run, from a user's own spreadsheet to the served model."""

import json
import re
import socket
import urllib.request
from contextlib import suppress

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

from leaspy_flows.cli import comparison
from leaspy_flows.config.composition import compose
from leaspy_flows.config.schema import Config
from leaspy_flows.experiment import stages
from leaspy_flows.experiment.record import Record
from leaspy_flows.runtime.failures import Failure
from leaspy_lib import Data, load
from leaspy_lib.errors import InputError
from leaspy_lib.examples import example_path

SCORE = "Mémoire (%)"


@pytest.fixture(scope="module")
def visits(site):
    """An export with its own column names, whose IDs and volumes cannot turn up anywhere by chance."""
    cohort = pd.read_csv(example_path("cognition"))
    cohort = cohort[cohort["ID"].isin(cohort["ID"].unique()[:60])]
    visits = pd.DataFrame(
        {
            "Patient": "secret-" + cohort["ID"].astype(str),
            "Age": cohort["TIME"],
            SCORE: cohort["MMSE"] * 3,
            "Volume": (cohort["Hippocampus"] + np.random.default_rng(0).uniform(0, 1e-3, len(cohort))).round(11),
        }
    )
    visits.to_csv(site.work / "l'étude (1).csv", index=False, sep=";", decimal=",")
    return visits


@pytest.fixture(scope="module")
def run(site, visits):
    assert "60 subjects" in site.call('inspect "l\'étude (1).csv" --write cohort.yaml')
    with socket.socket() as unanswered:  # a proxy that must not be used
        unanswered.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        return site.run("run data=cohort.yaml seed=0 name=study output=results", HTTP_PROXY=proxy, http_proxy=proxy)


@pytest.fixture(scope="module")
def expected(site, visits, run):
    """The library's forecast for the first rows, two years after each subject's last."""
    model = load(site.work / "results/model.json")
    data = Data.from_dataframe(visits[:20], id_column="Patient", time_column="Age", outcomes=model.outcomes)
    return model.forecast(data, dict(zip(data.ids, data.last_times + 2, strict=True)))


def test_a_run_is_quiet_and_leaves_no_process(site, run):
    assert run.err == ""
    assert not re.search("warn|INFO|prefect|mlflow", run.out)
    assert not site.processes()
    assert {path.name for path in site.work.iterdir()} == {"l'étude (1).csv", "cohort.yaml", "results"}


def test_the_output_is_whole(site, run):
    results = site.work / "results"
    assert len(pd.read_csv(results / "individual_parameters.csv")) == 60
    assert list(Data.read(results / "simulated_cohort.csv").outcomes) == [SCORE, "Volume"]
    assert {"log_likelihood", "bic", "scaled_mae"} <= json.loads((results / "metrics.json").read_text()).keys()
    assert SCORE in (results / "report.html").read_text()
    assert compose(Config, [f"experiment={results}/config.yaml"]) == [Record.read(results).config]


def test_prefect_records_every_task(site, run):
    tasks = site.query("prefect", "select name, state_type from task_run order by start_time")
    stages = ["ingest", "fit", "personalize", "simulate", "evaluate", "register"]
    assert [(name.split("-")[0], state) for name, state in tasks] == [(stage, "COMPLETED") for stage in stages]
    assert site.query("prefect", "select state_type from flow_run") == [("COMPLETED",)]


def test_mlflow_has_the_settings_curves_figures_and_model(site, run):
    with site.inside() as client:
        logged = client.get_run(run.run_id)
        assert logged.info.status == "FINISHED"
        assert {"seed", "data.fingerprint", "model.kind", "version.torch"} <= logged.data.params.keys()
        assert json.loads((site.work / "results/metrics.json").read_text()).items() <= logged.data.metrics.items()
        assert len(client.get_metric_history(run.run_id, "trace/log_likelihood")) > 3
        assert len(client.list_artifacts(run.run_id, "figures")) > 3
        assert client.get_model_version_by_alias("study", "champion").run_id == run.run_id


def test_nothing_about_a_subject_is_stored_or_sent(site, visits, run):
    stored = b"".join(path.read_bytes() for path in site.home.rglob("*") if path.is_file())
    assert b"Volume" in stored
    assert b"secret-" not in stored
    assert not [value for value in visits["Volume"].dropna() if f"{value:.11f}"[:-1].encode() in stored]
    assert not list(site.home.rglob("*.pkl")) + list(site.home.glob("checkpoints/*"))
    assert {line.split()[0] for line in site.network()} == {"loopback"}
    assert site.home.stat().st_mode & 0o077 == 0


def test_predict_forecasts_in_a_new_process_without_prefect(site, visits, expected):
    visits[:20].to_csv(site.work / "new.csv", index=False)
    line = "-X importtime -m leaspy_flows predict models:/study@champion new.csv --horizon 2 --output out/forecast.csv"
    assert not re.search(r"\| +prefect$", site.python(line).ends().err, re.M)
    pd.testing.assert_frame_equal(pd.read_csv(site.work / "out/forecast.csv"), expected, rtol=1e-12)
    assert {"ID", "tau", "xi"} <= set(pd.read_csv(site.work / "out/forecast_individual_parameters.csv"))


def test_predict_reads_plain_columns_with_a_model_file(site, visits, expected):
    visits[:20].rename(columns={"Patient": "ID", "Age": "TIME"}).iloc[::-1, ::-1].to_parquet(
        site.work / "plain.parquet"
    )
    site.call("predict results/model.json plain.parquet --horizon 2 --output out/plain.csv")
    pd.testing.assert_frame_equal(pd.read_csv(site.work / "out/plain.csv"), expected, rtol=1e-12)
    visits.drop(columns="Volume").to_csv(site.work / "lacking.csv", index=False)
    with pytest.raises(InputError, match="no column 'Volume'"):
        site.call("predict results/model.json lacking.csv")
    with pytest.raises(InputError, match="must not be the file of visits"):
        site.call("predict results/model.json lacking.csv --output lacking.csv")


def test_the_pyfunc_and_its_server_answer_as_the_library_does(site, visits, expected):
    port = site.free_port()
    with site.inside() as client:
        store = client.tracking_uri
    server = site.tool(
        f"mlflow models serve -m models:/study@champion --env-manager local -h 127.0.0.1 -p {port}",
        MLFLOW_TRACKING_URI=store,
    )
    with site.inside(MLFLOW_TRACKING_URI=store):
        answer = mlflow.pyfunc.load_model("models:/study@champion").predict(visits[:20], params={"horizon": 2})
    pd.testing.assert_frame_equal(answer, expected, check_exact=True)

    body = {"dataframe_records": json.loads(visits[:20].to_json(orient="records", double_precision=15))}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations",
        json.dumps(body | {"params": {"horizon": 2}}).encode(),
        {"Content-Type": "application/json"},
    )

    def reply():
        assert server.process.poll() is None, server.err
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))

    pd.testing.assert_frame_equal(pd.DataFrame(site.wait_for(reply)["predictions"]), expected, rtol=1e-9)
    for process in site.processes():
        process.terminate()


def test_reproduce_matches_exactly_and_names_what_has_changed(site, visits, run, monkeypatch):
    assert "values are identical" in site.call(f"reproduce {run.run_id}")
    visits[visits["Patient"] != visits["Patient"].iloc[0]].to_csv(site.work / "fewer.csv", index=False)
    with pytest.raises(Failure, match=r"had 60 subjects .* now there are 59 "):
        site.call("reproduce models:/study/1 --data fewer.csv")

    now = comparison.environment() | {"torch": "99"}
    monkeypatch.setattr(comparison, "environment", lambda: now)
    assert re.search("torch was .* and is 99", site.call(f"reproduce {run.run_id}"))
    monkeypatch.setattr(stages, "fit_options", lambda config: {"n_iter": 60})
    with pytest.raises(Failure, match=r"parameters differ: .*tau_mean.* torch"):
        site.call(f"reproduce {run.run_id}")
