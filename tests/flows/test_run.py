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
        return site.run(
            "run data=cohort.yaml model=logistic seed=0 name=study output=results", HTTP_PROXY=proxy, http_proxy=proxy
        )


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


def test_prefect_has_the_flow_of_data_the_messages_and_the_summary(site, run):
    rows = site.query("prefect", "select id, name, task_inputs from task_run where state_type = 'COMPLETED'")
    names = {task: name.split("-")[0] for task, name, _ in rows}
    upstream = {
        names[task]: {names[each["id"]] for given in json.loads(inputs).values() for each in given}
        for task, _, inputs in rows
    }
    assert upstream == {
        "ingest": set(),
        "fit": {"ingest"},
        "personalize": {"ingest", "fit"},
        "simulate": {"ingest", "fit"},
        "evaluate": {"ingest"},
        "report": {"ingest", "fit", "evaluate"},
        "publish": {"fit", "personalize", "simulate", "evaluate", "report"},
        "upload": {"publish"},
        "register": {"upload"},
    }
    logged = {
        (names.get(task), message) for task, message in site.query("prefect", "select task_run_id, message from log")
    }
    assert {(line[:12].strip(), line[12:]) for line in run.out.partition("\n\n")[0].splitlines()} <= logged
    [(flow_run, state)] = site.query("prefect", "select id, state_type from flow_run")
    [(summary,)] = site.query("prefect", "select data from artifact")
    assert state == "COMPLETED"
    assert re.search(f"/mlflow/1/{run.run_id}.*Verdict.*models:/study/1", summary)
    [(note,)] = site.query("mlflow", "select value from tags where key = 'mlflow.note.content'")
    assert f"/prefect/{flow_run}" in note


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
    private = {path.name for path in (site.work / "results").iterdir() if not path.stat().st_mode & 0o077}
    assert {"report.html", "individual_parameters.csv", "simulated_cohort.csv", "simulated_parameters.csv"} <= private


def test_predict_forecasts_in_a_new_process_without_prefect(site, visits, expected):
    visits[:20].to_csv(site.work / "new.csv", index=False)
    line = "-X importtime -m leaspy_flows predict models:/study@champion new.csv --horizon 2 --output out/forecast.csv"
    assert not re.search(r"\| +prefect$", site.python(line).ends().err, re.M)
    pd.testing.assert_frame_equal(pd.read_csv(site.work / "out/forecast.csv"), expected, rtol=1e-12)
    assert {"ID", "tau", "xi"} <= set(pd.read_csv(site.work / "out/forecast_individual_parameters.csv"))
    assert pd.read_csv(site.work / "out/forecast_stage.csv").eval("lower < disease_age < upper").all()


def test_predict_reads_plain_columns_with_a_model_file(site, visits, expected):
    visits[:20].rename(columns={"Patient": "ID", "Age": "TIME"}).iloc[::-1, ::-1].to_parquet(
        site.work / "plain.parquet"
    )
    site.call("predict results/model.json plain.parquet --horizon 2 --output out/plain.csv")
    pd.testing.assert_frame_equal(pd.read_csv(site.work / "out/plain.csv"), expected, rtol=1e-12)
    visits.drop(columns="Volume").to_csv(site.work / "lacking.csv", index=False)
    with pytest.raises(InputError, match="no column 'Volume'"):
        site.call("predict results/model.json lacking.csv")


def test_predict_replaces_only_its_own_earlier_answers(site, visits, run):
    for name in ("training.csv", "next_individual_parameters.csv"):
        visits[:20].assign(tau=70, xi=0).to_csv(site.work / name, index=False)
    before = (site.work / "training.csv").read_bytes()
    for output in ("training.csv", "next.csv", "next_individual_parameters.csv"):
        with pytest.raises(InputError, match="would overwrite"):
            site.call(f"predict results next_individual_parameters.csv --output {output}")
    assert (
        (site.work / "training.csv").read_bytes()
        == (site.work / "next_individual_parameters.csv").read_bytes()
        == before
    )
    assert not (site.work / "next.csv").exists()
    for horizon in (1, 2):
        site.call(f"predict results training.csv --horizon {horizon} --output again.csv")
        assert (site.work / "again.csv").stat().st_mode & 0o077 == 0


def test_the_default_model_is_searched_for_and_then_answers_as_any_other(empty_site):
    site = empty_site
    cohort = site.cohort()
    visits = pd.read_csv(site.work / "visits.csv")
    visits.assign(memory=1 - visits["memory"]).drop(columns="daily").to_csv(site.work / "visits.csv", index=False)
    site.enter(f"{cohort} model={compose(Config, [])[0].model.kind} evaluation.folds=0 name=improving output=results")
    record = Record.read(site.work / "results")
    assert re.search("Of .* candidates, it chose a .* trend", str(record.summary()))
    with site.inside() as client:
        assert {"candidates.csv", "course.csv"} <= {file.path for file in client.list_artifacts(record.run_id)}
    visits[:8].to_csv(site.work / "new.csv", index=False)
    for _ in range(2):
        site.call("predict models:/improving@champion new.csv --output next.csv --report")
    assert {path.name for path in site.work.glob("next*")} == {
        "next.csv",
        "next.html",
        "next_individual_parameters.csv",
    }
    assert visits["ID"][0] in (site.work / "next.html").read_text(encoding="utf-8")
    assert (site.work / "next.html").stat().st_mode & 0o077 == 0
    (site.work / "mine.html").write_text("<title>Mine</title>")
    with pytest.raises(InputError, match="would overwrite"):
        site.call("predict results new.csv --report mine.html")


def test_redirected_output_holds_any_name_under_a_windows_code_page(site, visits):
    visits.rename(columns={"Volume": "Aβ42"}).to_csv(site.work / "amyloid.csv", index=False)
    assert "Aβ42" in site.run("inspect amyloid.csv", PYTHONIOENCODING="cp1252").out


def test_the_pyfunc_and_its_server_answer_as_the_library_does(site, visits, expected):
    port = site.free_port()
    with site.inside() as client:
        store = client.tracking_uri
    server = site.tool(
        f"mlflow models serve -m models:/study@champion --env-manager local -h 127.0.0.1 -p {port}",
        MLFLOW_TRACKING_URI=store,
    )
    with site.inside(MLFLOW_TRACKING_URI=store):
        pyfunc = mlflow.pyfunc.load_model("models:/study@champion")
    pd.testing.assert_frame_equal(pyfunc.predict(visits[:20], params={"horizon": 2}), expected, check_exact=True)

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
    request.data = json.dumps(body | {"params": {"horizn": 2}}).encode()
    with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
        reply()
    assert b"Did you mean 'horizon'" in refusal.value.read()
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
