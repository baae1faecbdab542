"""Values that cannot be what they claim are refused at fitting and at prediction, and sound ones never are."""

import json

import numpy as np
import pandas as pd
import pytest

from leaspy_lib import load
from leaspy_lib.data import Data, Outcome, Scope, check_fittable
from leaspy_lib.data.strays import strays
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation import cross_validate
from leaspy_lib.models import ConstantModel, JointModel, LogisticModel

SETTINGS = {"outcomes": {"MMSE": Outcome(30, 0), "ADAS": None}, "covariates": ["school"]}
ELAPSED = {"time_column": "year", "event_time_column": "wait"}


def cohort(table, **settings):
    return Data.from_dataframe(
        table.assign(wait=table.get("wait", table.EVENT_TIME - table.entry)), **SETTINGS | settings
    )


def changed(study, column, rows, change):
    table = study.assign(wait=study.EVENT_TIME - study.entry).astype({"year": float})
    table.loc[rows, column] = change(table.loc[rows, column]) if callable(change) else change
    return table


ONE, ALL = slice(15, 19), slice(None)
FAULTS = [
    *(
        ("school", ONE, code, {}, "'school', rows 15, 16, 17, 18, 19: far")
        for code in (-99, 99, 999, -4, -9, 140, 99.9)
    ),
    ("school", slice(0, 99), 99, {}, "'school', rows 0, 1"),
    ("school", [7], -99, {"covariates": [], "visit_covariates": ["school"]}, "'school', row 7: far"),
    ("ADAS", [7], 999, {}, "'ADAS', row 7: far"),
    ("ADAS", [7], 350, {}, "'ADAS', row 7: far"),
    ("TIME", [17], lambda age: age / 10, {}, "'TIME', rows 15, 16, 17, 18, 19: times are"),
    ("TIME", [17], lambda age: age * 10, {}, "'TIME', rows 15"),
    ("TIME", [17], 0, {}, "'TIME', rows 15"),
    ("TIME", ONE, lambda age: age * 12, {"data_type": "visit"}, "'TIME', rows 15"),
    ("TIME", ONE, lambda age: age - age.min(), {"data_type": "visit"}, "'TIME', rows 15"),
    ("year", ONE, lambda year: year * 12, ELAPSED, "'year', rows 15"),
    ("year", [17], -99, ELAPSED, "'year', row 17: times are codes"),
    ("entry", ONE, 999, ELAPSED | {"baseline_age": "entry"}, "'entry', rows 15"),
    ("entry", ONE, 7.1, ELAPSED | {"baseline_age": "entry"}, "'entry', rows 15"),
    ("year", ALL, lambda year: year * 365, ELAPSED | {"baseline_age": "entry"}, "an age above 125.*`time_unit`"),
    ("EVENT_TIME", ONE, 999, {}, "'EVENT_TIME', rows 15"),
    ("EVENT_TIME", ONE, 4.5, {}, "'EVENT_TIME', rows 15"),
    ("wait", ONE, lambda wait: wait * 12, ELAPSED, "'wait', rows 15"),
    ("EVENT_TIME", ALL, lambda age: age * 12, {}, "far after the visits.*`event_time_unit`"),
    ("wait", ALL, lambda wait: wait * 12, {"event_time_column": "wait"}, "far (before|after) the visits"),
    ("wait", ALL, lambda wait: wait, {"event_time_column": "wait"}, "far before the visits"),
    ("wait", ALL, lambda wait: wait * 365, ELAPSED, "far after the visits"),
    ("wait", ALL, lambda wait: wait * 4.35, ELAPSED, "far after the visits"),
    ("wait", ALL, lambda wait: wait / 12, ELAPSED, "far before the visits"),
    ("wait", ALL, lambda wait: wait * 365, {"treatment_start": "wait"}, "'wait': lies far after"),
    ("EVENT_BOOL", ALL, lambda code: code + 1, {}, r"no subject has the code 0.*`event_labels`"),
]


@pytest.mark.parametrize(("column", "rows", "change", "settings", "message"), FAULTS)
def test_a_fit_refuses_and_the_user_can_overrule(column, rows, change, settings, message, study):
    table = changed(study, column, rows, change)
    with pytest.raises(InputError, match=message) as caught:
        check_fittable(cohort(table, **settings), bounded=False)
    assert "P03" not in str(caught.value)
    assert not any(f"'{column}'" in doubt for doubt in cohort(table, trusted=[column], **settings).doubts)


@pytest.mark.parametrize("settings", [{}, ELAPSED, ELAPSED | {"baseline_age": "entry"}])
def test_the_study_itself_is_sound(settings, study):
    assert cohort(study, **settings).doubts == []


def test_the_remedies_give_the_clean_cohort(study):
    clean = cohort(study)
    dropped = cohort(changed(study, "school", ONE, -99), missing={"school": -99}, incomplete="drop")
    assert dropped.fingerprint() == clean.take(clean.ids != "P03").fingerprint()
    coded = cohort(changed(study, "EVENT_BOOL", ALL, lambda code: code + 1), event_labels={1: 0, 2: 1})
    assert (coded.fingerprint(), coded.doubts) == (clean.fingerprint(), [])
    in_days = changed(study, "wait", ALL, lambda wait: wait * 365.25)
    converted = cohort(in_days, baseline_age="entry", event_time_unit="days", **ELAPSED)
    assert converted.events.to_numpy() == pytest.approx(clean.events.to_numpy())


def test_a_doubt_goes_with_its_subject_or_its_column(study):
    data = cohort(changed(study, "school", ONE, -99))
    assert len(data.doubts) == len(data.take([3]).doubts) == 1
    assert data.take([0, 1]).doubts == data.select(data.outcomes).doubts == []


def test_a_placeholder_among_birth_dates(study):
    born = pd.Timestamp("2010-01-01") - pd.to_timedelta(study.entry * 365.25, "D").dt.round("D")
    table = study.assign(
        born=born.mask(study.ID == "P03", pd.Timestamp("1900-01-01")), seen=(2010 + study.year).astype(str) + "-01-01"
    )
    dates = {"time_column": "seen", "birth_date": "born", "data_type": "visit"}
    assert "'born', rows 15" in cohort(table, **dates).doubts[0]
    assert cohort(table, missing=["1900-01-01"], incomplete="drop", **dates).n_subjects == 59


@pytest.mark.parametrize(
    ("usual", "stray"),
    [(np.arange(6), 101), (np.arange(6), 99), ([0, 1], 9), ([0, 1], -9), ([1, 2], 99), (np.arange(150, 200), 1.75)],
)
def test_strays_on_short_scales(usual, stray):
    values = np.append(np.resize(usual, 100), stray).astype(float)
    assert np.flatnonzero(strays(values)).tolist() == [100]


LAWS = [
    lambda rng, n: rng.normal(14, 3, n).round(),
    lambda rng, n: rng.normal(0, 1, n),
    lambda rng, n: rng.normal(75, 15, n).round(),
    lambda rng, n: rng.lognormal(2, 1.2, n).round(1),
    lambda rng, n: rng.exponential(20, n).round() * (rng.random(n) < 0.3),
    lambda rng, n: rng.poisson(1, n),
    lambda rng, n: rng.binomial(2, 0.2, n),
    lambda rng, n: rng.integers(-3, 4, n),
    lambda rng, n: rng.choice([-1, 1], n),
    lambda rng, n: rng.choice([0, 10, 50, 300], n),
    lambda rng, n: rng.integers(0, 101, n),
    lambda rng, n: rng.integers(1990, 2020, n),
]


def simulated(design, seed):
    """The first seed fixes the design of a study, and the second draws a cohort from it."""
    plan, rng = np.random.default_rng(design), np.random.default_rng([design, seed])
    n, most, gap = plan.choice([25, 60, 200, 800]), plan.integers(2, 12), plan.choice([1 / 12, 0.5, 1, 2])
    counts = [np.full(n, most), rng.integers(1, most + 1, n), rng.geometric(1 / most, n).clip(max=most)][
        plan.integers(3)
    ]
    subject, rank = np.arange(n).repeat(counts), np.concatenate([np.arange(count) for count in counts])
    steps = [np.ones(len(rank)), rng.lognormal(0, 0.3, len(rank)), rng.exponential(1, len(rank)), rank / 3][
        plan.integers(4)
    ]
    elapsed = pd.Series(gap * steps * (rank > 0)).groupby(subject).cumsum().to_numpy()
    entry = [np.zeros(n), rng.normal(70, 6, n), rng.uniform(20, 80, n), rng.uniform(0.2, 12, n)][
        origin := plan.integers(4)
    ]
    unit = plan.choice([1, 12, 52, 365.25]) if origin == 0 else 1
    stage = 1 / (1 + np.exp(rng.normal(1, 1, n)[subject] - elapsed / (most * gap)))
    noise = [rng.normal(0, 0.05, len(rank)), 0.04 * rng.standard_t(3, len(rank))][plan.integers(2)]
    span = np.maximum.reduceat(elapsed, counts.cumsum() - counts)
    onset, end = (
        most * gap * plan.choice([0.5, 1, 3]) * rng.weibull(1.5, n),
        span + plan.choice([0, 1, 3]) * gap * rng.random(n),
    )
    table = pd.DataFrame(
        {
            "ID": subject,
            "TIME": (entry[subject] + elapsed) * unit,
            "y": stage + noise,
            "marker": np.exp(3 * stage + rng.normal(0, 0.5, len(rank))),
            "EVENT_TIME": ((entry + np.minimum(onset, end)) * unit)[subject],
            "EVENT_BOOL": ((onset < end) * rng.integers(1, 3, n))[subject] * (subject > 0),
            **{name: LAWS[plan.integers(len(LAWS))](rng, n)[subject] for name in "uv"},
        }
    )
    return Data.from_dataframe(table[(elapsed <= onset[subject]) | bool(plan.integers(2))], covariates=["u", "v"])


def test_no_false_alarm_in_200_designs():
    for design in range(200):
        data = simulated(design, 0)
        assert data.doubts == Scope.of(data).problems(data) == [], design
        assert Scope.of(data).problems(simulated(design, 1).take(range(10))) == [], design


def test_no_false_alarm_in_reference_cohorts(cohorts):
    for path in cohorts.glob("clean/*.csv"):
        data = Data.read(path)
        half = np.arange(data.n_subjects) % 2 == 0
        assert data.doubts == Scope.of(data.take(half)).problems(data.take(~half)) == [], path.name


@pytest.fixture
def model(study, tmp_path):
    table = study.assign(female=study.index // 5 % 2)
    fitted = JointModel(covariates=["school", "female"]).fit(
        cohort(table, covariates=["school", "female"], outcomes={"MMSE": Outcome(30, 0)}), n_iter=3
    )
    fitted.save(tmp_path / "model.json")
    return load(tmp_path / "model.json")


def patients(**second):
    first = {
        "ID": "a",
        "TIME": [70, 71],
        "MMSE": [25, 23],
        "school": 12,
        "female": 1,
        "EVENT_TIME": 72,
        "EVENT_BOOL": 0,
    }
    return pd.concat([pd.DataFrame(first), pd.DataFrame(first | {"ID": "b"} | second)])


@pytest.mark.parametrize(
    "second",
    [
        {"TIME": [840, 852]},
        {"TIME": [0, 1]},
        {"TIME": [7.1, 72]},
        {"EVENT_TIME": 730},
        *({"school": code} for code in (-99, -4, 99, 999, 140)),
        {"female": 2},
    ],
    ids=str,
)
def test_each_new_subject_is_screened(second, model):
    [column] = second
    with pytest.raises(InputError, match=f"'{column}', (the subject first seen in row|rows) 2"):
        model.personalize(Data.from_dataframe(patients(**second), covariates=["school", "female"]))
    trusted = Data.from_dataframe(patients(**second), covariates=["school", "female"], trusted=[column])
    assert model.prepared(trusted).n_subjects == 2


def test_unusual_new_subjects_are_welcome(model):
    data = Data.from_dataframe(patients(TIME=[45, 53], school=0, EVENT_TIME=60), covariates=["school", "female"])
    assert len(model.personalize(data)) == 2


@pytest.mark.parametrize(
    ("trained", "times", "unit"),
    [("years", [0, 12, 24], None), ("years", [71, 72], None), ("months", [0, 6], None), (None, [0, 12], "months")],
)
def test_times_since_entry_in_another_unit_or_from_birth(trained, times, unit, study):
    table = study.assign(TIME=study.year * (1 if trained == "years" else 12))[["ID", "TIME", "ADAS"]]
    model = ConstantModel().fit(Data.from_dataframe(table, time_unit=trained))
    with pytest.raises(InputError, match=r"scale of time since entry.*`time_unit`"):
        model.forecast(
            Data.from_dataframe(pd.DataFrame({"ID": "a", "TIME": times, "ADAS": 20}), time_unit=unit), {"a": 2}
        )


def test_a_fold_may_hold_the_only_subject_of_a_kind(study):
    data = cohort(
        study.assign(school=np.where(study.ID == "P00", 2, study.index // 5 % 2)), outcomes={"MMSE": Outcome(30, 0)}
    )
    assert cross_validate(LogisticModel(covariates=["school"]), data, folds=2, n_iter=3).overall["n"].min() == 180


def test_a_model_file_holds_no_extreme_and_older_files_lack_the_scope(model, study, tmp_path):
    document = json.loads((tmp_path / "model.json").read_text())
    low, high, *_ = document["scope"]["ranges"]["TIME"]
    assert low < study.TIME.min() < study.TIME.max() < high and low % 5 == high % 5 == 0
    del document["scope"]
    (tmp_path / "old.json").write_text(json.dumps(document))
    old, data = load(tmp_path / "old.json"), Data.from_dataframe(patients(), covariates=["school", "female"])
    assert old.scope is None and old.personalize(data).equals(model.personalize(data))


def test_forecasts_beyond_the_follow_up_are_marked(study):
    data = cohort(study)
    model, first = ConstantModel().fit(data), data.first_times[0]
    assert "extrapolated" not in model.forecast(data, {"P00": [first + 4]})
    assert model.forecast(data, {"P00": [first + 4, first + 4.5]})["extrapolated"].tolist() == [
        False,
        False,
        True,
        True,
    ]
