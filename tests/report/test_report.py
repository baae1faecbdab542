import io
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure

import leaspy_lib
from leaspy_lib.data import Data, Outcome
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation import cross_validate
from leaspy_lib.evaluation.cautions import cautions
from leaspy_lib.examples import load_example
from leaspy_lib.models import AutoModel, ConstantModel, JointModel, LMEModel, LogisticModel, TrendModel, build_model
from leaspy_lib.report import page, plots, sections, to_png, write_patient_report, write_report
from leaspy_lib.report.tables import number, rounded_interval
from leaspy_lib.studies import recovery_study, trial_power

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
ODD = "<b>x</b> $a_b$"


class Page(HTMLParser):
    """What a browser would find."""

    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.addresses = "", [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def data():
    frame = load_example("cognition-events").to_dataframe().rename(columns={"MMSE": ODD})
    frame.loc[1, [ODD, "CDR"]] = np.nan
    outcomes = {ODD: Outcome(best=30, worst=0), "CDR": Outcome(best=0, worst=3)}
    return Data.from_dataframe(frame, outcomes=outcomes, covariates=["sex"]).take(range(120))


@pytest.fixture(scope="module")
def model(data):
    return JointModel(n_clusters=2, covariates=["sex"], obs_models={"CDR": "ordinal"}).fit(data, n_iter=8)


def test_the_report_of_a_model_with_every_part(model, data, tmp_path):
    evaluation = cross_validate(model, data, folds=2, n_iter=5)
    figures = write_report(tmp_path / "report.html", model, data, evaluation, title="<script>alert(1)</script>")
    found = Page(tmp_path / "report.html")
    assert {"average_course", "sources", "clusters", "incidence", "calibration", "predictive_check"} <= set(figures)
    assert all(png.startswith(b"\x89PNG") for png in figures.values())
    assert found.tags.count("img") == len(figures) + 2  # subjects' lines and forecasts stay in the page
    assert all(address.startswith(("data:image/png", "#")) for address in found.addresses)
    assert not {"script", "b", "link"} & set(found.tags)
    for expected in (
        ODD,
        "with sex = F",
        model.verdict,
        "visits with no observed outcome",
        *model.notes,
        *evaluation.notes,
    ):
        assert expected in found.text
    assert all(row in found.text for row in model.summary().index)
    assert number(evaluation.errors["mae"][ODD, "lme"]) in found.text
    assert not any(subject in found.text for subject in data.ids)
    assert not re.search(r"\bnan\b", found.text)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (TrendModel(nb_events=1, covariates=["sex"]), ["sex = M against F", f"The current value of {ODD}, per unit"]),
        (TrendModel(trend="spline", deviations=["serial"]), ["serial_range"]),
        (TrendModel(n_clusters=2), ["Clusters"]),
        (LogisticModel(deviations=["level"], ends="learned", transform="learned", trend="linear"), ["Disease age"]),
    ],
    ids=repr,
)
def test_the_report_of_each_kind_of_part(model, expected, data, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "to_png", lambda figure: b"")  # drawing takes most of the time
    few = data.select({ODD: data.outcomes[ODD]}, ["sex"]).take(range(40))
    figures = write_report(tmp_path / "report.html", model.fit(few, n_iter=2), few, crossings={ODD: [21.5]})
    text, course = Page(tmp_path / "report.html").text, model.course().table()
    narrowest = course.loc[(course["upper"] - course["lower"]).groupby(level="quantity").idxmin()]
    cells = [rounded_interval(*row) for row in narrowest[["estimate", "lower", "upper"]].to_numpy()]
    assert {"average_course", "residual_quantiles", "serial_correlation"} <= set(figures)
    assert all(words in text for words in [*expected, "21.5 at ", *cells, *cautions(model)])
    assert not re.search(r"\bnan\b", text)


def test_the_report_of_a_search_says_what_it_tried_and_chose(data, tmp_path, monkeypatch):
    few = data.select({ODD: data.outcomes[ODD]}).without_events().take(range(40))
    improving = replace(few, values=30 - few.values)
    model = AutoModel(obs_models="gaussian-diagonal", transform="none", ends="fixed").fit(improving)
    monkeypatch.setattr(sections, "to_png", lambda figure: b"")
    write_report(tmp_path / "report.html", model, improving)
    text = Page(tmp_path / "report.html").text
    assert model.notes[0] in text and text.count("Chosen") == 1
    assert all(tried[1:] in text for tried in model.candidates["model"])


def test_forecast_residuals_are_independent_normals_only_under_the_right_model():
    parameters = {"intercept": [0.3], "time_slope": [0.02], "level_std": [0.1], "noise_std": [0.05]}
    right = TrendModel.from_parameters(parameters, ["y"], deviations=["level"])
    wrong = TrendModel.from_parameters(parameters | {"level_std": [0.001]}, ["y"], deviations=["level"])
    cohort = right.simulate(200).data
    for model, is_right in ((right, True), (wrong, False)):
        residuals = plots.forecast_residuals(model, cohort)
        next_visit = plots.serial_correlation(residuals, "y").lines[-1].get_ydata()[0]
        normal, observed = plots.residual_quantiles(residuals, "y").lines[-1].get_data()
        error = len(residuals) ** -0.5
        assert (abs(next_visit) < 4 * error) == (abs(observed - normal)[4:-4].max() < 8 * error) == is_right


def test_the_banner_warns_of_better_baselines_and_narrow_intervals(data, tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "to_png", lambda figure: b"")
    few = data.select({ODD: data.outcomes[ODD]}).without_events()
    model = TrendModel(deviations=[]).fit(few)
    evaluation = cross_validate(model, few, folds=2)
    assert any(
        "A baseline forecasts better: the CRPS of a linear mixed" in each for each in cautions(model, evaluation)
    )
    evaluation.metrics |= {"coverage": 0.9, "coverage_lower": 0.84, "coverage_upper": 0.96}
    assert "too narrow" not in str(cautions(model, evaluation))
    evaluation.metrics |= {"coverage_upper": 0.94}
    write_report(tmp_path / "report.html", model, few, evaluation)
    banner = (tmp_path / "report.html").read_text(encoding="utf-8").partition('class="verdict doubtful"')[2]
    assert re.match("(?s).*forecasts better.*too narrow", banner.partition("</div>")[0])


def test_each_patient_has_a_history_a_forecast_and_risks(model, data, tmp_path):
    two = data.without_events().take([3, 4])
    two = replace(two, ids=pd.Index(["<script>", "zoé"], name="ID"), covariates=None)
    two = replace(two, covariates=pd.DataFrame({"sex": ["F", "M"]}, two.ids))
    write_patient_report(tmp_path / "patients.html", model, two, [9])
    found, asked = Page(tmp_path / "patients.html"), {"zoé": [two.last_times[1] + 9]}
    forecast, risk = model.forecast(two, asked)["estimate"][0], model.cumulative_incidence(two, asked)["cif_1"].iloc[0]
    assert all(words in found.text for words in ("Patient <script>", "Disease age", number(forecast), f"{risk:.1%}"))
    assert found.tags.count("img") == 2 and not {"script", "b"} & set(found.tags)
    with pytest.raises(InputError, match="up to 100 patients"):
        write_patient_report(tmp_path / "patients.html", model, data)


@pytest.mark.parametrize("baseline", [ConstantModel(), LMEModel()], ids=repr)
def test_a_baseline_without_evaluation(baseline, data, tmp_path):
    assert list(write_report(tmp_path / "report.html", baseline.fit(data), data)) == ["cohort"]
    assert "not been tested" in Page(tmp_path / "report.html").text


def test_a_trial_is_told_in_its_own_unit_and_names(data, tmp_path):
    frame, entry = data.to_dataframe(), data.first_times[data.subject_of_visit]
    frame[["TIME", "EVENT_TIME"]] = 12 * frame[["TIME", "EVENT_TIME"]].sub(entry, axis=0)
    frame["EVENT_BOOL"] = np.where(frame["EVENT_BOOL"], "death", "alive")
    labels = {"alive": 0, "death": 1}
    trial = Data.from_dataframe(frame, outcomes={ODD: data.outcomes[ODD]}, time_unit="months", event_labels=labels)
    JointModel().fit(trial, n_iter=5).save(tmp_path / "model.json")
    model = leaspy_lib.load(tmp_path / "model.json")
    evaluation = cross_validate(model, trial, folds=2, n_iter=3, landmark=1, horizon=3, boosting=True)
    write_report(tmp_path / "report.html", model, trial, evaluation)
    text = Page(tmp_path / "report.html").text
    assert all(words in text for words in ("last visit (months)", "Death", "from 12 to 36 months after the first"))
    assert not re.search(r"\b[Aa]ges?\b|Event 1(?! is death)", text)
    ax = plots.incidence(model, trial)
    assert (ax.get_xlabel(), ax.xaxis.get_major_formatter()(0.5)) == ("Time since the first visit (months)", "6")
    assert ax.get_legend().texts[0].get_text() == "Death, observed"


def test_two_subjects_and_one_outcome_after_loading(data, tmp_path):
    tiny = data.select({ODD: data.outcomes[ODD]}).take(np.sort(np.argsort(data.visit_counts)[-2:]))
    build_model("linear").fit(tiny, n_iter=5).save(tmp_path / "model.json")
    model = leaspy_lib.load(tmp_path / "model.json")
    assert "convergence" in write_report(tmp_path / "report.html", model, tiny, cross_validate(model, tiny))
    assert "cannot be compared" in Page(tmp_path / "report.html").text


def test_figures_are_bounded_while_tables_count_everything(tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "MAX_OUTCOMES", 2)
    ones = np.ones(9)
    parameters = {"g": ones, "v0": ones / 30, "noise_std": ones / 20, "tau_mean": 70, "tau_std": 5, "xi_std": 0.3}
    model = LogisticModel.from_parameters(parameters, [f"y{k}" for k in range(9)])
    write_report(tmp_path / "report.html", model, model.simulate(10 * page.MAX_SUBJECTS).data)
    text = Page(tmp_path / "report.html").text
    assert all(expected in text for expected in ("20,000 subjects", "use 2,000 subjects", "v0[y8]", "not fitted here"))
    assert (tmp_path / "report.html").stat().st_size < 1_500_000


@pytest.mark.parametrize("name", [ODD, r"_cost \$ in $", r"$\frac$"])
def test_names_are_drawn_as_typed(name, data):
    renamed = replace(data, outcomes=dict(zip([name, "CDR"], data.outcomes.values(), strict=True)))
    model = LogisticModel().fit(renamed, n_iter=3)
    for ax in (plots.timeline(model, renamed), plots.source_effects(model), plots.average_course(model, renamed, name)):
        drawing = io.StringIO()
        with rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(drawing, format="svg")
        assert f">{escape(name)}</text>" in drawing.getvalue()


def test_a_plot_draws_the_forecast_in_own_units_on_the_axes_given(model, data):
    ax, subject = Figure().subplots(), data.ids[5]
    assert plots.forecast(model, data, subject, ODD, ax=ax) is ax
    ages, median = next(line for line in ax.lines if line.get_label() == "Median").get_data()
    expected = model.forecast(data.without_events(), {subject: ages}).query("outcome == @ODD")
    np.testing.assert_allclose(median, expected["estimate"])
    with pytest.raises(InputError, match="Did you mean 'CDR'"):
        plots.forecast(model, data, subject, "CDS")


def test_studies_are_drawn(data):
    model = LogisticModel().fit(data, n_iter=5)
    trials = trial_power(model, sample_sizes=[20, 40], trials=50)
    ax = plots.power(trials)
    np.testing.assert_allclose(
        np.concatenate([bars.lines[0].get_ydata() for bars in ax.containers]).astype(float), trials["power"]
    )
    assert len(ax.get_legend().texts) == 2
    study = recovery_study(model, n_subjects=40, replicates=2)
    ax = plots.recovery(study)
    assert len(ax.get_yticklabels()) == len(study)
    assert to_png(ax.figure).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0"), (-0.5, "−0.500"), (12345.6, "12,346"), (2e-7, "2.00e−07"), (np.nan, "–")]
)
def test_numbers_are_readable(value, text):
    assert number(value) == text


def test_an_interval_has_the_decimals_of_its_width():
    assert rounded_interval(-0.1234, -0.2468, -0.0004) == "−0.12 (−0.25 to 0.00)"
    assert rounded_interval(1234.5, 1100.2, 1368.8) == "1,234 (1,100 to 1,369)"


def test_stamped_ticks_leave_every_pixel_as_it_was(model, data, tmp_path, monkeypatch):
    stamped = write_report(tmp_path / "report.html", model, data)
    monkeypatch.setattr(sections, "stamp_ticks", lambda ax: None)
    assert stamped == write_report(tmp_path / "report.html", model, data)
