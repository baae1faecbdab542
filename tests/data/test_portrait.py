import json
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leaspy_lib.data import Data, Outcome, Scope
from leaspy_lib.data.portrait import Portrait
from leaspy_lib.data.signature import Signature


def cohort(n, seed, coarse=False):
    """Two visits each, under the IDs 0, 1, 2… A coarse one enters at time 0 with one of two values."""
    random = np.random.default_rng(seed)
    times = (np.zeros(n) if coarse else random.normal(70, 5, n))[:, None] + [0, 1]
    values = random.integers(1, 3, (2 * n, 1)) * 1.0 if coarse else random.uniform(1, 9, (2 * n, 1))
    ids = pd.Index([f"{number:05}" for number in range(n)], name="ID")
    return Data(ids, 2 * np.arange(n + 1), times.ravel(), values, {"y": Outcome()})


@pytest.mark.parametrize("coarse", [False, True])
def test_a_cohort_is_known_again_wholly_or_in_part(coarse):
    whole = cohort(2000, 0, coarse)
    signature = Signature.of(training := whole.take(range(1000)))
    assert signature.overlap(training) == ("whole", 1)
    assert signature.overlap(whole.take(range(1000, 2000))) == ("none", 0)
    for positions, share in ((range(2000), 0.5), (range(500), 1), (range(1, 1666, 2), 0.6)):
        assert signature.overlap(whole.take(positions)) == ("part", pytest.approx(share, abs=0.2))
    assert signature.overlap(training.keep_visits(np.arange(2000) % 2 == 0)).kind == "part"


def test_new_ids_and_a_round_trip_through_text_hide_nothing():
    data = cohort(30, 1)
    table = data.to_dataframe().assign(ID=lambda each: each.ID.str[::-1], y=lambda each: each.y.map("{:.12g}".format))
    assert Signature.of(data).overlap(Data.from_dataframe(table)).kind == "whole"


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(10, 600), st.integers(1, 600), st.integers(0, 10**6), st.booleans())
def test_unrelated_cohorts_do_not_overlap_even_with_the_same_ids(n, other, seed, coarse):
    assert Signature.of(cohort(n, seed, coarse)).overlap(cohort(other, seed + 1, coarse)).kind == "none"


def test_a_later_cut_of_a_small_cohort_is_known():
    data = cohort(40, 2)
    assert Signature.of(data.take(range(20))).overlap(data) == ("part", 0.5)


def test_differences_are_in_pooled_standard_deviations():
    training, new = cohort(500, 3), cohort(400, 4)
    new = replace(new, times=new.times + 5)
    table = Portrait.of(training).beside(new)
    pooled = np.sqrt((training.first_times.var() + new.first_times.var()) / 2)
    expected = (new.first_times.mean() - training.first_times.mean()) / pooled
    assert table["difference"]["time of the first visit"] == pytest.approx(expected, abs=0.03)
    assert table["difference"].drop("time of the first visit").abs().max() < 0.2


def test_what_few_subjects_hold_is_left_out():
    data, place = cohort(60, 5), np.arange(60)
    columns = {"site": np.select([place < 3, place < 30], ["rare", "a"], "b"), "carrier": (place < 2) * 1.0}
    traits = Portrait.of(replace(data, covariates=pd.DataFrame(columns, data.ids))).traits
    assert [name for name in traits if "covariate" in name] == ["covariate site = a", "covariate site = b"]
    assert Portrait.of(data.take(range(9))) is None


def test_a_scope_is_read_with_and_without_its_portrait():
    scope = Scope.of(cohort(50, 6))
    fields = json.loads(json.dumps(asdict(scope), allow_nan=False))
    assert Scope.from_json(fields) == scope
    del fields["portrait"]
    assert Scope.from_json(fields) == replace(scope, portrait=None)
