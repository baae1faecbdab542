"""Who becomes champion, how members are ranked, and what may be overwritten, on real fits and a real store."""

import shlex

import pytest

from leaspy_flows.config.composition import compose
from leaspy_flows.config.schema import Config
from leaspy_flows.experiment import outputs, ranking, stages
from leaspy_flows.experiment.record import run_key
from leaspy_flows.runtime.failures import Failure
from leaspy_flows.tracking import promotion, store, uploads
from leaspy_lib.errors import InputError


def analyse(site, settings, subjects=slice(40), example="cognition"):
    source = site.cohort(subjects=subjects, example=example)
    with site.inside():
        [config] = compose(Config, shlex.split(f"{source} {site.QUICK} {settings}"))
        data = stages.ingest(config.data)
        return stages.analyse(config, data, run_key(config, data.fingerprint())), data


def enter(site, settings, subjects=slice(40)):
    """The version that a run registers."""
    results, data = analyse(site, settings, subjects)
    record = results.record
    with site.inside() as client, uploads.track(record.config, record.fingerprint, record.key, {}) as run:
        outputs.publish(results, folder := record.config.folder(record.key))
        uploads.log_results(run, results, folder)
        for _ in range(2):  # as a retry would
            promotion.register(record, run.open(), data, stages.score)
        [version] = client.search_model_versions(f"run_id = '{run.open()}'")
        run.close()
        return version


def test_the_champion_is_challenged_on_the_challengers_data(site):
    enter(site, "name=duel model=constant model.prediction_type=mean")
    better = enter(site, "name=duel", slice(40, 100))
    assert site.champion("duel") == 2
    rival, _ = analyse(site, "model=constant model.prediction_type=mean", slice(40, 100))
    assert float(better.tags["champion_scaled_crps"]) == rival.record.metrics["scaled_crps"]

    worse = enter(site, "name=duel model=constant model.prediction_type=mean", slice(40, 100))
    assert worse.tags["champion_scaled_crps"] == better.tags["scaled_crps"]
    assert "did not converge" in enter(site, "name=duel algorithm.n_iter=5").tags["decision"]
    assert "other outcomes" in enter(site, "name=duel model=lme data.outcomes=[memory]").tags["decision"]
    assert "no cross-validated score" in enter(site, "name=duel model=lme evaluation.folds=0").tags["decision"]
    assert (len(site.versions("duel")), site.champion("duel")) == (6, 2)

    assert "version 3" in site.call("models promote duel/3")
    for expected in (2, 1):
        site.call("models rollback duel")
        assert site.champion("duel") == expected
    with pytest.raises(InputError, match="replaced no other"):
        site.call("models rollback duel")
    assert "Version 2 stays champion" in site.call("models show duel/3")

    def listed(conditions):
        return [int(row.split()[1]) for row in site.call(f"models list duel {conditions}").splitlines()[1:]]

    assert listed("--kind constant") == [1, 3]
    assert listed("--outcome DAILY --kind lme") == [6]
    assert listed(f"--fingerprint {better.tags['fingerprint'][:12]}") == [2, 3]
    for address, message in [("dual", "Did you mean 'duel'"), ("duel/9", "no version 9"), ("duel@best", "alias")]:
        with pytest.raises(InputError, match=message):
            site.call(f"models show {address}")


def test_subject_tables_reach_mlflow_only_on_request(site):
    for asked in (False, True):
        version = enter(site, f"name=tables evaluation.folds=0 tracking.subjects={asked}")
        with site.inside() as client:
            names = {file.path for file in client.list_artifacts(version.run_id)}
        assert ("individual_parameters.csv" in names, "parameters.csv" in names) == (asked, True)


def test_searches_read_every_page(site):
    with site.inside() as client:
        made = {client.create_experiment(f"page {number}") for number in range(5)}
        assert made <= {each.experiment_id for each in store.every(client.search_experiments, max_results=2)}


def test_only_comparable_members_are_ranked_together(site):
    def ranked(*members):
        records = [analyse(site, settings, example="cognition-events")[0].record for settings in members]
        table, metric = ranking.rank([*members, "broken"], [*records, "It failed."])
        assert table["status"].iloc[-1] == "failed"
        return metric, list(table["group"].sort_index()[:-1]), ranking.winner(table)

    members = ["model=lme", "model=constant", "model=lme evaluation.folds=3", "model=lme data.outcomes=[memory]"]
    assert ranked(*members) == ("scaled_crps", [1, 1, 2, 3], None)
    by_likelihood = [f"evaluation.folds=0 algorithm.n_iter=50 model={kind}" for kind in ("logistic", "linear", "joint")]
    assert ranked(*by_likelihood) == ("bic", [1, 1, 2], None)


def test_a_cohort_too_small_to_evaluate_keeps_its_fit(site):
    results, _ = analyse(site, "evaluation.folds=5 report=true model.source_dimension=0", slice(2))
    assert "scaled_crps" not in results.record.metrics
    assert any("fold" in note.lower() or "cross-validation" in note for note in results.record.notes)
    assert results.report and len(results.individuals["individual_parameters"]) == 2


def test_output_replaces_an_earlier_run_and_nothing_else(site):
    fitted, baseline = (analyse(site, f"evaluation.folds=0 model={kind}")[0] for kind in ("logistic", "lme"))
    folder = site.work / "shared folder"
    folder.mkdir()
    (folder / "config.yaml").write_text("mine")
    with site.inside():
        with pytest.raises(InputError, match=r"would overwrite .*config.yaml"):
            outputs.publish(fitted, folder)
        assert [path.name for path in folder.iterdir()] == ["config.yaml"]
        (folder / "config.yaml").rename(folder / "notes.txt")
        outputs.publish(fitted, folder)
        with pytest.raises(InputError, match=r"would overwrite .*simulated_cohort.csv"):
            outputs.check_free(folder, fitted.record.config.changed({"data.path": f"{folder}/simulated_cohort.csv"}))
        outputs.publish(baseline, folder)
    assert {path.name for path in folder.iterdir()} == {*baseline.record.files, "notes.txt"}
    assert "individual_parameters.csv" in set(fitted.record.files) - set(baseline.record.files)


def test_an_unforeseen_error_keeps_its_text_from_prefect(site):
    with site.inside(), pytest.raises(Failure, match="KeyError") as caught, stages.confidential("fit"):
        raise KeyError("patient-7")
    assert "patient-7" not in str(caught.value)
    assert caught.value.__suppress_context__
    assert "patient-7" in (site.home / "logs/errors.log").read_text()
