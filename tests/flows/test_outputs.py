"""What an output folder holds, who may read it, and what may be overwritten."""

import json
import os
from pathlib import Path

import pytest

from leaspy_flows.experiment import outputs
from leaspy_flows.experiment.record import FORMAT_VERSION
from leaspy_flows.runtime import liveness
from leaspy_flows.runtime.failures import Failure, HeldBack, confidential
from leaspy_lib.errors import InputError
from leaspy_lib.files import replacing


@pytest.fixture(scope="module")
def fitted(site):
    return site.analyse(f"{site.cohort()} evaluation.folds=0")


@pytest.fixture
def folder(site, fitted, tmp_path):
    """The output of an earlier run, made with the usual umask."""
    earlier = os.umask(0o022)
    with site.inside():
        outputs.publish(*fitted, tmp_path / "results")
        yield tmp_path / "results"
    os.umask(earlier)


def mode(path):
    return path.stat().st_mode & 0o777


def test_a_cohort_too_small_to_evaluate_keeps_its_fit(site):
    results, _ = site.analyse(
        f"{site.cohort('two.csv', slice(2))} evaluation.folds=5 report=true model.source_dimension=0"
    )
    assert "scaled_crps" not in results.record.metrics
    assert any("fold" in note.lower() or "cross-validation" in note for note in results.record.notes)
    assert results.report and len(results.individuals["individual_parameters"]) == 2


def test_output_replaces_an_earlier_run_and_nothing_else(site, fitted, tmp_path):
    baseline, data = site.analyse(f"{site.cohort()} evaluation.folds=0 model=lme")
    (tmp_path / "config.yaml").write_text("mine")
    with site.inside():
        with pytest.raises(InputError, match=r"would overwrite .*config.yaml"):
            outputs.publish(*fitted, tmp_path)
        assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]
        (tmp_path / "config.yaml").rename(tmp_path / "notes.txt")
        outputs.publish(*fitted, tmp_path)
        its_own_input = baseline.record.config.changed({"data.path": f"{tmp_path}/simulated_cohort.csv"})
        with pytest.raises(InputError, match=r"would overwrite .*simulated_cohort.csv"):
            outputs.check_free(tmp_path, its_own_input, data)
        outputs.publish(baseline, data, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {*baseline.record.files, "notes.txt"}
    assert "individual_parameters.csv" in set(fitted[0].record.files) - set(baseline.record.files)


def test_another_cohort_replaces_results_only_when_asked(site, folder):
    others = f"{site.cohort('others.csv', slice(40, 100))} evaluation.folds=0 model=lme"
    with pytest.raises(HeldBack, match="another cohort"):
        outputs.publish(*site.analyse(others), folder)
    assert json.loads((folder / "metrics.json").read_text())["n_subjects"] == 40
    outputs.publish(*site.analyse(f"{others} new_cohort=true"), folder)
    assert json.loads((folder / "metrics.json").read_text())["n_subjects"] == 60


def test_files_about_subjects_are_private_and_a_chmod_lasts(fitted, folder):
    names = ["model.json", "metrics.json", "individual_parameters.csv", "simulated_cohort.csv"]
    assert [mode(folder / name) for name in names] == [0o644, 0o644, 0o600, 0o600]
    for name, chosen in zip(names, [0o600, 0o664, 0o640, 0o644], strict=True):
        (folder / name).chmod(chosen)
    outputs.publish(*fitted, folder)
    assert [mode(folder / name) for name in names] == [0o600, 0o664, 0o640, 0o600]
    with replacing(folder / "table.csv") as temporary:
        assert mode(temporary) == 0o600


@pytest.mark.parametrize("remnant", ["", '{"version": 2, "config": {"na'])
def test_a_damaged_record_stops_predict_but_no_rerun(site, fitted, folder, remnant):
    (folder / "run.json").write_text(remnant)
    (folder / "config.yaml").write_text("perhaps mine")
    with pytest.raises(InputError, match=r"run.json is damaged.* missing codes"):
        site.call(f"predict {folder}/model.json visits.csv")
    outputs.publish(*fitted, folder)
    assert [path.read_text() for path in folder.glob("earlier-*/config.yaml")] == ["perhaps mine"]
    assert "estimate" in site.call(f"predict {folder}/model.json visits.csv")


@pytest.mark.parametrize(
    ("document", "message"), [({"version": FORMAT_VERSION + 1}, "newer than this release"), ([1], "not the record")]
)
def test_a_record_of_another_program_or_release_is_neither_ignored_nor_replaced(
    site, fitted, folder, document, message
):
    assert json.loads((folder / "run.json").read_text())["version"] == FORMAT_VERSION
    (folder / "run.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=message):
        site.call(f"predict {folder} visits.csv")
    with pytest.raises(InputError, match=message):
        outputs.publish(*fitted, folder)


def test_an_unforeseen_error_keeps_its_text_from_prefect(site):
    with site.inside(), pytest.raises(Failure, match="KeyError") as caught, confidential("fit"):
        raise KeyError("patient-7")
    assert "patient-7" not in str(caught.value)
    assert caught.value.__suppress_context__
    assert "patient-7" in (site.home / "logs/errors.log").read_text()


def test_a_lease_ends_though_its_file_cannot_be_removed_as_on_windows(site, monkeypatch):
    def in_use(path, missing_ok=False):
        raise PermissionError(path)

    with site.inside():
        lease = liveness.Lease("test")
        assert liveness.any_held("test")
        monkeypatch.setattr(Path, "unlink", in_use)
        lease.end()
        assert not liveness.any_held("test")
