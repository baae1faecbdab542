"""Who becomes champion and how members are ranked, on real fits and a real store."""

import warnings

import pandas as pd
import pytest

from leaspy_flows.experiment import ranking
from leaspy_flows.tracking import registry, store
from leaspy_lib.errors import InputError

MEAN = "model=constant model.prediction_type=mean"


def tags(site, address):
    with site.inside():
        return registry.find(address).tags


def test_the_champion_is_challenged_on_the_challengers_data(site):
    site.enter(f"{site.cohort()} name=duel {MEAN}")
    grown = f"{site.cohort(subjects=slice(60))} name=duel"
    site.enter(f"{grown} model=lme")
    better = tags(site, "duel/2")
    assert site.champion("duel") == 2
    assert float(better["champion_scaled_crps"]) == site.analyse(f"{grown} {MEAN}")[0].record.metrics["scaled_crps"]

    assert not site.enter(f"{grown} {MEAN}").held  # it only lost
    assert tags(site, "duel/3")["champion_scaled_crps"] == better["scaled_crps"]
    assert "did not converge" in site.enter(f"{grown} algorithm.n_iter=2").sentence
    assert "no forecasts of daily" in site.enter(f"{grown} model=lme data.outcomes=[memory]").sentence
    assert "no cross-validated score" in site.enter(f"{grown} model=constant evaluation.folds=0").sentence
    ranges = "data.outcomes={memory:{best:-1,worst:2},daily:{best:-1,worst:2}}"
    assert "other outcomes or ranges" in site.enter(f"{grown} model=lme {ranges}").sentence
    assert (len(site.versions("duel")), site.champion("duel")) == (7, 2)

    assert "version 3" in site.call("models promote duel/3")
    for expected in (2, 1):
        site.call("models rollback duel")
        assert site.champion("duel") == expected
    with pytest.raises(InputError, match="replaced no other"):
        site.call("models rollback duel")
    assert "Version 2 stays champion" in site.call("models show duel/3")
    assert "version 2, with the same data and model, was rolled back" in site.enter(f"{grown} model=lme").sentence

    def listed(conditions):
        return [int(row.split()[1]) for row in site.call(f"models list duel {conditions}").splitlines()[1:]]

    assert listed("--kind constant") == [1, 3, 6]
    assert listed("--outcome DAILY --kind lme") == [2, 7, 8]
    assert listed(f"--fingerprint {better['fingerprint'][:12]}") == [2, 3, 4, 6, 8]
    for address, message in [("dual", "Did you mean 'duel'"), ("duel/99", "no version 99"), ("duel@best", "alias")]:
        with pytest.raises(InputError, match=message):
            site.call(f"models show {address}")


@pytest.mark.parametrize(
    ("change", "objection"),
    [
        (lambda visits, rank: visits[rank < 7], "shrunk from 100 subjects to 7"),
        (lambda visits, rank: visits[rank.between(150, 155)], "shrunk from 100 subjects to 6"),
        (lambda visits, rank: visits[rank < 100].groupby("ID").head(3), "visits to"),
        (lambda visits, rank: visits[rank < 100].assign(daily=visits["daily"].where(rank < 50)), "values of daily"),
        (lambda visits, rank: visits[rank >= 100], "another cohort, with 0%"),
        (lambda visits, rank: visits[rank >= 100].assign(ID=rank - 100), "another cohort, with 0%"),
        (lambda visits, rank: visits[rank.between(2, 99)], None),
        (lambda visits, rank: visits[rank < 100].assign(daily=visits["daily"] + 0.01), None),
        (lambda visits, rank: visits, None),
    ],
    ids=["cut", "few others", "fewer visits", "blank", "others", "same IDs", "withdrawn", "corrected", "grown"],
)
def test_only_a_cohort_that_goes_on_takes_the_alias_unasked(site, request, change, objection):
    name = request.node.callspec.id
    line = f"{site.cohort(subjects=slice(300))} 'name={name}' model=constant evaluation.folds=0"
    visits = pd.read_csv(site.work / "visits.csv")
    visits["ID"] = visits["ID"].factorize()[0]
    visits[visits["ID"] < 100].to_csv(site.work / "visits.csv", index=False)
    site.enter(line)
    change(visits, visits["ID"]).to_csv(site.work / "visits.csv", index=False)
    entry = site.enter(line)
    assert (site.champion(name), entry.held) == ((1, True) if objection else (2, False))
    if objection:
        assert objection in entry.sentence
        site.enter(f"{line} new_cohort=true")
        assert site.champion(name) == 3


def test_a_challenger_answers_all_that_the_champion_does_and_is_scored_on_its_risks(site):
    line = "data=cognition-events name=risks"
    site.enter(f"{line} model=joint")
    assert "gives no risks of event 1" in site.enter(f"{line} model=logistic").sentence
    assert "gives no individual parameters" in site.enter(f"{line} model=lme").sentence
    assert "also needs APOE4" in site.enter(f"{line} model=joint model.covariates=[APOE4]").sentence
    assert site.champion("risks") == 1

    results, _ = site.analyse(f"{line} model=joint")
    better_forecasts = {"scaled_crps": results.record.metrics["scaled_crps"] + 1, "brier": 0.0}
    assert "brier is" in site.enter(f"{line} model=joint evaluation.seed=1 model.name=b", better_forecasts).sentence
    assert site.champion("risks") == 1
    site.enter(f"{line} model=joint evaluation.seed=1 model.name=c", better_forecasts | {"brier": 1.0})
    assert site.champion("risks") == 6


def test_a_model_of_times_since_entry_does_not_replace_one_of_ages(site):
    line = f"{site.cohort()} name=clock model=constant evaluation.folds=0"
    site.enter(line)
    visits = pd.read_csv(site.work / "visits.csv")
    visits["TIME"] -= visits.groupby("ID")["TIME"].transform("min")
    visits.to_csv(site.work / "visits.csv", index=False)
    assert "times since entry" in site.enter(line).sentence
    assert site.champion("clock") == 1


def test_a_fit_that_did_not_converge_neither_takes_the_alias_nor_keeps_it(site):
    line = f"{site.cohort()} name=early evaluation.folds=0"
    assert site.enter(f"{line} algorithm.n_iter=2").held
    assert (site.versions("early"), site.champion("early")) == ([1], None)
    site.call("models promote early/1")
    assert "that fit did not converge" in site.enter(line).sentence
    assert site.champion("early") == 2


def test_versions_that_others_registered_are_listed_and_left_alone(site):
    line = f"{site.cohort()} name=shared model=lme"
    site.enter(line)
    with site.inside() as client:
        ours = registry.find("shared/1")
        client.create_registered_model("someone's")
        client.create_model_version("someone's", ours.source, ours.run_id, {"fingerprint": "theirs", "outcomes": "?"})
        client.create_model_version("shared", "s3://bucket/model")
        client.set_registered_model_alias("shared", "champion", "2")
    assert len([row for row in site.call("models list").splitlines() if "shared" in row or "someone" in row]) == 3
    assert "models:/shared/2" in site.call("models show shared")
    with pytest.raises(InputError, match="without a run"):
        site.call("predict models:/shared@champion visits.csv")
    assert "cannot be compared" in site.enter(f"{line} seed=1").sentence
    with warnings.catch_warnings(action="error", category=FutureWarning):
        assert "models:/shared/3" in site.call("models show shared/latest")
        assert "models:/someone's/1" in site.call('models show "someone\'s/latest"')


def test_subject_tables_reach_mlflow_only_on_request(site):
    for asked in (False, True):
        site.enter(f"{site.cohort()} name=tables evaluation.folds=0 tracking.subjects={asked}")
        with site.inside() as client:
            names = {file.path for file in client.list_artifacts(registry.find("tables/latest").run_id)}
        assert ("individual_parameters.csv" in names, "parameters.csv" in names) == (asked, True)


def test_a_category_of_one_patient_reaches_mlflow_only_on_request(site):
    line = f"{site.cohort()} name=rare output=rare evaluation.folds=0"
    line += " data.covariates=[site] model.covariates={tau:[site]}"
    visits = pd.read_csv(site.work / "visits.csv")
    sites = ["Zanzibar", *["Lyon", "Paris"] * 20]
    visits.assign(site=[sites[at] for at in visits["ID"].factorize()[0]]).to_csv(site.work / "visits.csv", index=False)
    assert "hold a category of site" in site.enter(line).sentence
    assert b"Zanzibar" not in site.stored()
    assert "Zanzibar" in (site.work / "rare/parameters.csv").read_text()
    assert (site.work / "rare/model.json").stat().st_mode & 0o077 == 0
    assert "models:/rare/1" in site.enter(f"{line} tracking.subjects=true").sentence


def test_searches_read_every_page(site):
    with site.inside() as client:
        made = {client.create_experiment(f"page {number}") for number in range(5)}
        assert made <= {each.experiment_id for each in store.every(client.search_experiments, max_results=2)}


def test_only_comparable_members_are_ranked_together(site):
    def ranked(*members):
        records = [site.analyse(f"{site.cohort(example='cognition-events')} {each}")[0].record for each in members]
        table, metric = ranking.rank([*members, "broken"], [*records, "It failed."])
        assert table["status"].iloc[-1] == "failed"
        return metric, list(table["group"].sort_index()[:-1]), ranking.winner(table)

    members = ["model=lme", "model=constant", "model=lme evaluation.folds=3", "model=lme data.outcomes=[memory]"]
    assert ranked(*members) == ("scaled_crps", [1, 1, 2, 3], None)
    by_likelihood = [f"evaluation.folds=0 algorithm.n_iter=50 model={kind}" for kind in ("logistic", "linear", "joint")]
    assert ranked(*by_likelihood) == ("bic", [1, 1, 2], None)


def test_a_slightly_better_forecast_does_not_outrank_better_risks(site):
    joint = site.analyse("data=cognition-events model=joint")[0].record
    crps, brier = joint.metrics["scaled_crps"], joint.metrics["brier"]
    worse_risks = joint.model_copy(
        update={"metrics": joint.metrics | {"scaled_crps": crps - 3e-4, "brier": brier * 1.2}}
    )
    no_risks = joint.model_copy(
        update={"metrics": {"scaled_crps": crps - 6e-4}, "comparable": {"scaled_crps": joint.comparable["scaled_crps"]}}
    )
    table, _ = ranking.rank(["none", "worse", "joint"], [no_risks, worse_risks, joint])
    assert list(table["member"]) == ["joint", "worse", "none"]
