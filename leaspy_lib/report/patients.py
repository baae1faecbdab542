"""A page with each patient's history, forecast and risks."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from leaspy_lib.data import Data, Timeline
from leaspy_lib.data.problems import count
from leaspy_lib.errors import InputError
from leaspy_lib.models import Model, ProgressionModel
from leaspy_lib.report.figures import panels
from leaspy_lib.report.page import write_page
from leaspy_lib.report.plots.cohort import SubjectForecast
from leaspy_lib.report.sections import Item, picture, shown
from leaspy_lib.report.tables import Table, interval
from leaspy_lib.report.wording import event_name, moment, setting, timeline_of

MAX_PATIENTS, MAX_PANELS = 100, 6


def write_patient_report(
    path: str | Path, model: Model, data: Data, horizons: Sequence[float] = (1.0,), level: float = 0.95
) -> None:
    """Forecast each of up to 100 patients at `horizons` after their last visit. Only its owner can read the file."""
    data = model.prepared(data)
    if data.n_subjects > MAX_PATIENTS:
        raise InputError(f"A report takes up to {MAX_PATIENTS} patients, not {data.n_subjects:,}. Give it fewer.")
    if not (len(horizons) and all(0 <= horizon < np.inf for horizon in horizons)):
        raise InputError("A horizon is a time after the last visit: give a number of at least 0.")
    timeline = timeline_of(data, model)
    content = {
        f"Patient {subject}": list(_patient(model, data.take([position]), timeline, np.unique(horizons), level))
        for position, subject in enumerate(data.ids)
    }
    verdict = [f"{count(data.n_subjects, 'patient')}, forecast by {type(model).__name__}. {model.verdict}"]
    notes = [f"Left out: {reason} ({number:,})." for reason, number in data.dropped.items()]
    write_page(path, "Forecasts by leaspy-flow", model.converged, verdict, [], notes, content)


def _patient(model: Model, own: Data, timeline: Timeline, horizons: np.ndarray, level: float) -> Iterator[Item]:
    subject, last = own.ids[0], own.last_times[0]
    yield " ".join(_status(model, own, timeline, level))
    forecast, names = SubjectForecast.of(model, own, subject, None, horizons.max()), shown(model)[:MAX_PANELS]
    caption = "The visits so far, and the forecast with bands that hold 50% and 95% of measurements."
    yield picture(None, caption, forecast.draw, names, panels(len(names)) if len(names) > 2 else None)
    yield _forecasts(model, own, timeline, last + horizons, level)
    history = pd.DataFrame(own.values, columns=list(own.outcomes)).map(lambda v: "–" if np.isnan(v) else f"{v:.5g}")
    history.insert(0, timeline.label(), [_time(time, timeline) for time in own.times], allow_duplicates=True)
    yield Table("The visits so far.", history)


def _status(model: Model, own: Data, timeline: Timeline, level: float) -> Iterator[str]:
    unit = f" {timeline.shown_unit}" * bool(timeline.unit)
    yield f"{count(own.n_visits, 'visit')}, the last at {_time(own.last_times[0], timeline)}{unit}."
    for name, value in () if own.covariates is None else own.covariates.iloc[0].items():
        yield f"{setting(str(name), value)}."
    if isinstance(model, ProgressionModel) and model.blueprint.curve:
        stage = interval(*model.stage(own, level).iloc[0] * timeline.shown_per_time)
        yield f"Disease {moment(timeline)}: {stage}{unit}, which is when the average subject is as far along."


def _forecasts(model: Model, own: Data, timeline: Timeline, times: np.ndarray, level: float) -> Table:
    asked, last = {own.ids[0]: times}, own.last_times[0]
    forecast = model.forecast(own, asked, level)
    ends = forecast[["estimate", "lower", "upper"]].to_numpy().reshape(len(times), -1, 3)
    rows = [[name, *(interval(*each) for each in ends[:, k])] for k, name in enumerate(model.outcomes)]
    if isinstance(model, ProgressionModel) and model.n_events:
        risks = model.cumulative_incidence(own, asked, level)
        for cause in range(1, model.n_events + 1):
            chances = risks[[f"cif_{cause}{end}" for end in ("", "_lower", "_upper")]].to_numpy()
            cells = ["–" if np.isnan(each[0]) else "{} ({} to {})".format(*map(_percent, each)) for each in chances]
            rows.append([f"Risk of {event_name(model.event_names, cause)} by then", *cells])
    beyond = np.asarray(forecast.get("extrapolated", np.zeros(len(forecast), bool)))[:: len(model.outcomes)]
    columns = [
        f"In {timeline.spell(t - last)}{', extrapolated' * int(far)}" for t, far in zip(times, beyond, strict=True)
    ]
    caption = f"Counted from the last visit, with {level * 100:g}% intervals."
    caption += " Values are for a patient who is still seen then." * ("event_free" in forecast)
    return Table(caption, pd.DataFrame(rows, columns=["", *columns]))


def _percent(chance: float) -> str:
    return "<0.1%" if chance < 0.001 else ">99.9%" if chance > 0.999 else f"{chance:.1%}"


def _time(time: float, timeline: Timeline) -> str:
    return f"{time * timeline.shown_per_time:.4g}"
