import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks.truths import CASES, Case, truth
from leaspy_lib import Data, InputError, load
from leaspy_lib.models import JointModel, LMEModel
from leaspy_lib.models.individuals import read_individual_parameters

HERE = Path(__file__).parent
LEASPY_FILES = sorted((HERE / "leaspy-files").glob("*.json"))
BEYOND_LEASPY = ("student", "bernoulli", "ordinal", "covariates", "everything")
EXPORTS = {name: case for name, case in CASES.items() if name not in BEYOND_LEASPY}
EXPORTS["joint, one outcome"] = Case(JointModel, 1, 0, {"nu": [8], "rho": [2.5]})
IN_LEASPY = """
import sys, json
from leaspy.io.outputs import IndividualParameters
from leaspy.models import BaseModel
for stem in sys.argv[1:]:
    model, effects = BaseModel.load(stem + ".json"), IndividualParameters.load(stem + ".csv")
    values = model.estimate({subject: [66.0, 75.0] for subject in effects._indices}, effects)
    json.dump([each[:, : model.dimension].tolist() for each in values.values()], open(stem + ".out", "w"))
"""


def expected_values(path):
    table = pd.read_csv(path.with_suffix(".expected.csv"))
    return table, table.drop_duplicates("ID")


@pytest.mark.parametrize("path", LEASPY_FILES, ids=lambda path: path.stem)
def test_leaspys_files_give_leaspys_trajectories_and_survive_saving(path, tmp_path):
    table, effects = expected_values(path)
    load(path).save(tmp_path / "ours.json")
    copies = [load(path), load(tmp_path / "ours.json")]
    if "ordinal" not in path.stem:
        load(path).export_leaspy(tmp_path / "theirs.json")
        copies.append(load(tmp_path / "theirs.json"))
    for model in copies:
        np.testing.assert_allclose(model.estimate(table, effects), table[list(model.outcomes)], atol=1e-5)
    assert len(LEASPY_FILES) == 13 and (copies[0].summary()["note"] == "not fitted here").all()


@pytest.mark.parametrize("name", ["v2-logistic", "v2-linear", "v2-joint", "v2-mixture", "v2-shared-speed"])
def test_an_export_has_the_numbers_that_leaspy_wrote_betas_included(name, tmp_path):
    path = HERE / "leaspy-files" / f"{name}.json"
    load(path).export_leaspy(tmp_path / "export.json")
    theirs, ours = (json.loads(each.read_text())["parameters"] for each in (path, tmp_path / "export.json"))
    assert ours.keys() == theirs.keys()
    for key, value in theirs.items():
        np.testing.assert_allclose(ours[key], value, atol=1e-6)


@pytest.mark.parametrize("name", ["v2-shared-speed", "v2-mixture"])
def test_the_canonical_form_is_the_same_model(name):
    model = load(HERE / "leaspy-files" / f"{name}.json")
    data, canonical = model.simulate(30, seed=0).data, model.canonical()
    assert canonical.parameters["xi_mean"] @ canonical.parameters.get("probs", [1]) == pytest.approx(0)
    assert canonical.log_likelihood(data) == pytest.approx(model.log_likelihood(data), abs=0.1)


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("format-*/*.json")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_files_of_released_formats_still_open_and_forecast_alike(path):
    model, expected = load(path), pd.read_csv(path.with_suffix(".forecast.csv"))
    data = Data.read(path.with_name("visits.csv"), covariates=["APOE4", "sex"])
    pd.testing.assert_frame_equal(model.forecast(data, expected.drop_duplicates("ID")), expected, rtol=0.02)
    assert model.verdict and len(model.summary())


def exported(name, folder):
    """The stem of the files, and our trajectories."""
    model, stem = truth(EXPORTS[name]), folder / str(list(EXPORTS).index(name))
    effects = model.simulate(3, seed=0).individual_parameters
    model.export_leaspy(stem.with_suffix(".json"))
    model.export_individual_parameters(effects, stem.with_suffix(".csv"))
    return stem, model.estimate({subject: [66.0, 75.0] for subject in effects.index}, effects)


@pytest.mark.parametrize("name", EXPORTS)
def test_exported_models_and_individual_parameters_go_together(name, tmp_path):
    stem, ours = exported(name, tmp_path)
    assert stem.with_suffix(".csv").read_text().lstrip("\ufeff").startswith("ID,tau,xi")
    effects = read_individual_parameters(stem.with_suffix(".csv"))
    pd.testing.assert_frame_equal(load(stem.with_suffix(".json")).estimate(ours.index, effects), ours)


@pytest.mark.skipif("LEASPY_PYTHON" not in os.environ, reason="LEASPY_PYTHON names no Python that has Leaspy")
def test_leaspy_loads_our_exports_and_gives_our_trajectories(tmp_path):
    pairs = [exported(name, tmp_path) for name in EXPORTS]
    subprocess.run([os.environ["LEASPY_PYTHON"], "-c", IN_LEASPY, *(stem for stem, _ in pairs)], check=True)
    for stem, ours in pairs:
        np.testing.assert_allclose(np.concatenate(json.loads(stem.with_suffix(".out").read_text())), ours, atol=1e-5)


@pytest.mark.parametrize("name", BEYOND_LEASPY)
def test_what_leaspy_cannot_express_is_refused(name, tmp_path):
    with pytest.raises(InputError, match="Leaspy cannot express"):
        truth(name).export_leaspy(tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"\x80\x04cos\nsystem\n.", "damaged"),
        (b"[" * 100_000, "damaged"),
        (b"{}", "neither leaspy-flow nor Leaspy"),
        (b'{"format": "leaspy-flow", "version": 3}', "Upgrade leaspy-flow"),
        (b'{"format": "leaspy-flow", "version": 2, "kind": "os.system", "settings": {}}', "Unknown kind"),
    ],
    ids=["empty", "pickle", "nested", "other", "newer", "kind"],
)
def test_a_bad_file_gets_a_clear_error(content, message, tmp_path):
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model.json")


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    path, data = tmp_path_factory.mktemp("files") / "model.json", truth("everything").simulate(120, seed=0).data
    texts = [LEASPY_FILES[3].read_text(), LEASPY_FILES[5].read_text()]
    for model in (truth("everything").clone().fit(data, n_iter=2), LMEModel().fit(data)):
        model.save(path)
        texts.append(path.read_text())
    return texts, data.take([0, 1])


JUNK = st.sampled_from(
    [None, True, -1, 0, 3, 10**9, 10**400, 1e308, -1e-9, float("nan"), float("inf"), "", "x", [], [[]], [1, 2], {}]
)


@settings(max_examples=400, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_a_damaged_file_gives_our_error_or_finite_answers(documents, tmp_path, draw):
    texts, data = documents
    document = parent = json.loads(texts[draw.draw(st.integers(0, len(texts) - 1))])
    while True:
        keys = list(parent) if isinstance(parent, dict) else range(len(parent))
        key = draw.draw(
            st.sampled_from([*keys, *(name for name in ("state", "parameters", "blueprint") * 4 if name in keys)])
        )
        if not (isinstance(parent[key], dict | list) and parent[key]) or draw.draw(st.integers(0, 9)) == 9:
            break
        parent = parent[key]
    if draw.draw(st.integers(0, 5)) == 5:
        del parent[key]
    else:
        parent[key] = draw.draw(JUNK)
    (tmp_path / "model.json").write_text(json.dumps(document))
    try:
        model = load(tmp_path / "model.json")
        answers = [model.forecast(data, {data.ids[0]: [75.0]})[["estimate", "lower", "upper"]]]
        if hasattr(model, "simulate"):
            answers += [model.estimates(), model.personalize(data), model.simulate(3).individual_parameters]
    except InputError:
        return
    assert all(np.isfinite(answer.to_numpy(float)).all() for answer in answers)
