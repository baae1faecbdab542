from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from leaspy_lib.data import Data, Outcome
from leaspy_lib.errors import InputError


@pytest.fixture
def table(frame):
    return frame.assign(EVENT_TIME=[75.0, 75, 66, 66, 66, 85], EVENT_BOOL=[0, 0, 1, 1, 1, 2], sex=list("FFMMMF"))


@pytest.fixture
def data(table):
    return Data.from_dataframe(table, covariates=["sex"])


def test_scales():
    assert Outcome(30, 0).scale([30, 24, 0]).tolist() == [0, 0.2, 1]
    assert Outcome(0.1, 1000, log=True).scale([0.1, 10]) == pytest.approx([0, 0.5])
    assert Outcome(0.1, 41, log=True).unscale([0, 1]) == pytest.approx([0.1, 41])
    assert Outcome(0.1, 41, log=True).unscale(1) <= 41
    assert Outcome(30, 0).unscale([-0.1, 0.2]).tolist() == [33, 24]
    assert Outcome().scale([-3]).tolist() == Outcome().unscale([-3]).tolist() == [-3]


@pytest.mark.parametrize(
    "arguments", [(1, 1), (1, None), (0, np.inf), (np.nan, 1), ("0", 1), (0, 1, True), (None, None, True)]
)
def test_impossible_outcomes(arguments):
    with pytest.raises(InputError):
        Outcome(*arguments)


def test_arrays(data):
    assert (data.n_subjects, data.n_visits, data.starts.tolist()) == (3, 6, [0, 2, 5, 6])
    assert data.subject_of_visit.tolist() == [0, 0, 1, 1, 1, 2]
    assert (data.first_times.tolist(), data.last_times.tolist()) == ([70.5, 64, 80.75], [71.25, 67.125, 80.75])


def test_subsets(data, table):
    for subset, rows in (
        (data.take([0, 2]), [0, 1, 5]),
        (data.take([False, True, False]), [2, 3, 4]),
        (data.keep_visits(data.times > 71), [1, 5]),
        (data.take([]), []),
    ):
        assert_frame_equal(subset.to_dataframe(), table.iloc[rows].reset_index(drop=True))
    assert "EVENT_TIME" not in data.without_events().to_dataframe()


def test_fingerprint_follows_content_only(data, table):
    assert Data.from_dataframe(table.iloc[::-1, ::-1], covariates=["sex"]).fingerprint() == data.fingerprint()
    others = [
        data.without_events(),
        replace(data, times=data.times + 1e-9),
        replace(data, values=data.values[:, ::-1]),
        replace(data, starts=np.array([0, 1, 5, 6])),
        replace(data, ids=data.ids + "x"),
        replace(data, covariates=data.covariates.replace("F", "f")),
        replace(data, outcomes={**data.outcomes, "speed": Outcome(1, 0)}),
    ]
    assert len({other.fingerprint() for other in [data, *others]}) == len(others) + 1


def test_select_matches_names_and_counts_what_goes(data):
    assert data.select({"SPEED": Outcome(), "memory": Outcome()}).values[0].tolist() == [0.2, 0.1]
    chosen = data.keep_visits(data.times != 64).keep_visits([True, True, True, False, True], hindsight=True)
    chosen = chosen.select({"memory": Outcome(0, 1)}, ["sex"])
    assert (chosen.ids.tolist(), chosen.covariates["sex"].tolist()) == (["007", "NA"], ["F", "F"])
    assert chosen.dropped == {"visits with no observed outcome": 1, "subjects with no observed outcome": 1}


def test_select_turns_an_undeclared_column_into_a_covariate(frame):
    data = Data.from_dataframe(frame.assign(school=[9, None, 12, 12, 12, 5]))
    assert data.select({"speed": Outcome()}, ["school"]).covariates["school"].tolist() == [9, 12, 5]


def test_select_lists_all_that_the_model_lacks(frame):
    data = Data.from_dataframe(frame.assign(school=[9, 9, None, None, None, 5]))
    with pytest.raises(InputError) as caught:
        data.select({"MMSE": Outcome(), "memory": Outcome(0, 0.4)}, ["sex", "speed", "school"])
    expected = ["needs the outcome 'MMSE'", "2 values outside", "needs the covariate 'sex'", "changes", "missing for 1"]
    assert all(words in problem for words, problem in zip(expected, caught.value.problems, strict=True))


@pytest.fixture
def rich(data):
    return replace(
        data,
        outcomes={"memory": Outcome(1, 0), "speed": Outcome()},
        events=data.events.assign(EVENT_AFTER=[np.nan, 65.5, np.nan]),
        beyond=np.array([[-1, 0], [0, 0], [0, 0], [0, 0], [0, 0], [0, 1]], np.int8),
        visit_covariates=pd.DataFrame({"dose": [0.0, 5, 0, 5, 10, 0], "state": ["on", "off"] * 3}),
        treatment_starts=np.array([71, 65, np.nan]),
        references={"sex": "M"},
    )


def test_subsets_carry_every_field(rich):
    whole = rich.to_dataframe()
    assert {"memory_BEYOND", "speed_BEYOND", "dose", "state", "EVENT_AFTER", "TREATMENT_START"} < {*whole}
    for subset, rows in ((rich.take([0, 2]), [0, 1, 5]), (rich.keep_visits(rich.times > 70), [0, 1, 5])):
        assert_frame_equal(subset.to_dataframe(), whole.iloc[rows].reset_index(drop=True))
    assert rich.take([1]).beyond is None


def test_fingerprint_follows_every_field(rich):
    changes = {"beyond": -rich.beyond, "visit_covariates": None, "treatment_starts": None, "references": {}}
    others = [replace(rich, **{name: value}) for name, value in changes.items()]
    assert len({other.fingerprint() for other in [rich, *others]}) == len(others) + 1


def test_fingerprints_of_stored_runs_stay_valid(data):
    uncensored = replace(data, outcomes={name: Outcome(censored=False) for name in data.outcomes})
    assert (
        data.fingerprint()
        == uncensored.fingerprint()
        == "0fbb2dcf680265940d7a750b094f172a01a39c668481e9a0d84ee63cf4be668a"
    )


def test_select_carries_limits_and_covariates(rich):
    chosen = rich.select({"speed": Outcome(censored=False), "MEMORY": Outcome()}, ["Sex"], ["dose"])
    assert chosen.beyond[[0, -1]].tolist() == [[0, 1], [1, 0]]  # memory is reversed
    assert (list(chosen.visit_covariates), chosen.references) == (["dose"], {"Sex": "M"})
    assert not chosen.outcomes["speed"].censored
    assert rich.select(rich.outcomes).visit_covariates is None


def test_every_field_survives_a_dataframe(rich):
    settings = {"covariates": ["sex"], "visit_covariates": ["dose", "state"], "references": rich.references}
    back = Data.from_dataframe(rich.to_dataframe(), outcomes=rich.outcomes, **settings)
    assert back.fingerprint() == rich.fingerprint()
    assert list(Data.from_dataframe(rich.to_dataframe(), **settings).outcomes) == list(rich.outcomes)
