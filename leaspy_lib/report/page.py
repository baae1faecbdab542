"""The report as one HTML file that needs nothing else."""

from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from leaspy_lib.data import Data
from leaspy_lib.data.problems import count
from leaspy_lib.errors import InputError
from leaspy_lib.evaluation import Evaluation
from leaspy_lib.evaluation.cautions import RIVALS, cautions
from leaspy_lib.evaluation.folds import sample
from leaspy_lib.evaluation.forecast_scores import MODEL
from leaspy_lib.files import replacing
from leaspy_lib.models import AutoModel, ProgressionModel
from leaspy_lib.models.base import Model
from leaspy_lib.models.course import Crossings
from leaspy_lib.report import findings, sections
from leaspy_lib.report.sections import MAX_OUTCOMES, Item, Picture
from leaspy_lib.report.tables import window
from leaspy_lib.report.wording import timeline_of
from leaspy_lib.workers import locally, spread

MAX_SUBJECTS = 2000  # in the figures of the fit
Section = Callable[[], Iterator[Item]]


def write_report(
    path: str | Path,
    model: Model,
    data: Data,
    evaluation: Evaluation | None = None,
    title: str = "Disease progression model",
    crossings: Crossings | None = None,
) -> dict[str, bytes]:
    """Write the report of `model`, fitted to `data`. Returns the aggregate figures, as PNGs by name.

    Its first table says when the typical subject reaches `crossings`: by default a round value of each outcome.
    """
    data = model.prepared(data)
    data = replace(data, timeline=timeline_of(data, model), event_names=model.event_names | data.event_names)
    notes = [f"Left out: {reason} ({number:,})." for reason, number in data.dropped.items()]
    notes += model.notes + (evaluation.notes if evaluation else [])
    if data.n_subjects > MAX_SUBJECTS:
        notes.append(f"Figures of the fit, and shrinkage, use {MAX_SUBJECTS:,} subjects chosen by a hash of their IDs.")
    if len(model.outcomes) > MAX_OUTCOMES:
        notes.append(f"Figures with a panel for each outcome show the first {MAX_OUTCOMES}; tables have them all.")
    content = _drawn(dict(_sections(model, data, evaluation, crossings)), getattr(model, "device", "cpu"))
    verdict = list(_verdict(model, data, evaluation))
    return write_page(path, title, model.converged, verdict, cautions(model, evaluation), notes, content)


def write_page(
    path: str | Path,
    title: str,
    converged: bool,
    verdict: list[str],
    warnings: list[str],
    notes: list[str],
    content: dict[str, list[Item]],
) -> dict[str, bytes]:
    """A banner, notes and sections, for the owner alone. Returns the aggregate figures, as PNGs by name."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["base64"] = lambda png: b64encode(png).decode()
    template = environment.from_string(files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8"))
    page = template.render(
        title=title, converged=converged, verdict=verdict, cautions=warnings, notes=notes, sections=content
    )
    with replacing(Path(path)) as temporary:
        temporary.write_text(page, encoding="utf-8")
    return {
        item.name: item.png for items in content.values() for item in items if isinstance(item, Picture) and item.name
    }


def _drawn(parts: dict[str, Section], device: object) -> dict[str, list[Item]]:
    """The sections that show something. Cores share them from the last, since those take longest."""
    with locally():
        drawn = spread(lambda heading: list(parts[heading]()), reversed(parts), device=device)
    content = {}
    for heading, items in zip(parts, reversed(drawn), strict=True):
        if isinstance(items, InputError):
            raise items
        if items:
            content[heading] = items
    return content


def _sections(
    model: Model, data: Data, evaluation: Evaluation | None, crossings: Crossings | None
) -> Iterator[tuple[str, Section]]:
    some = sample(data, MAX_SUBJECTS)
    if isinstance(model, ProgressionModel):
        yield "Results", partial(findings.results, model, some, crossings)
    yield "Data", partial(sections.cohort, data)
    if isinstance(model, ProgressionModel):
        effects = model.personalize(some)
        yield "Average course", partial(sections.course, model, some, effects)
        yield "Differences between subjects", partial(sections.variation, model, some, effects)
        if model.n_clusters > 1:
            yield "Clusters", partial(sections.clusters, model, some)
        if model.n_events:
            yield "Events", partial(sections.events, model, some, evaluation)
    if isinstance(model, AutoModel):
        yield "Choice of the model", partial(sections.search, model)
    yield "Parameters", partial(sections.parameters, model, some)
    yield "Sample subjects", partial(sections.patients, model, some, evaluation.known_visits if evaluation else 2)
    if evaluation and len(evaluation.errors):
        yield "Against the baselines", partial(sections.forecasts, evaluation, data.timeline)
    if isinstance(model, ProgressionModel):
        yield "Checks of the fit", partial(sections.checks, model, some, effects)
        yield "Convergence", partial(sections.convergence, model)


def _verdict(model: Model, data: Data, evaluation: Evaluation | None) -> Iterator[str]:
    subjects, visits = count(data.n_subjects, "subject"), count(data.n_visits, "visit")
    yield f"{type(model).__name__} of {subjects}, {visits} and {count(len(data.outcomes), 'outcome')}. {model.verdict}"
    if not evaluation or evaluation.overall.empty:
        yield "Its forecasts have not been tested on held-out subjects."
    else:
        comparisons = " and ".join(_against(evaluation, baseline) for baseline in evaluation.overall.index.drop(MODEL))
        coverage = evaluation.overall["coverage"][MODEL]
        yield (
            f"On held-out subjects, its mean forecast error is {comparisons or 'set against no baseline'}. "
            f"Its 95% intervals hold {coverage:.1%} of later measurements."
        )
    if evaluation and "auc" in (metrics := evaluation.metrics):
        yield (
            f"For events {window(evaluation, data.timeline)}, the AUC "
            f"is {metrics['auc']:.2f} and the Brier score {metrics['brier']:.3f} (lower is better; giving everyone the "
            f"same risk scores {metrics['brier_null']:.3f})."
        )


def _against(evaluation: Evaluation, baseline: str) -> str:
    difference, lower, upper = evaluation.differences.xs((baseline, "mae")).to_numpy(float)
    if not (lower > 0 or upper < 0):
        return f"not clearly different from that of {RIVALS[baseline]}"
    theirs = evaluation.overall["mae"][baseline]
    size = f"{abs(difference) / theirs:.0%} " if theirs else ""
    return f"{size}{'lower' if difference < 0 else 'higher'} than that of {RIVALS[baseline]}"
