"""A cohort's own words for its time and its events."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from leaspy_lib.data import Data, Timeline
from leaspy_lib.evaluation.landmarks import ANY_EVENT
from leaspy_lib.models.base import Model
from leaspy_lib.report.figures import STEPS


def timeline_of(data: Data, model: Model | None = None) -> Timeline:
    """What the model knows of time, or else what the cohort shows."""
    return model.timeline if model and model.scope else data.timeline.completed(data.first_times, data.last_times)


def moment(timeline: Timeline) -> str:
    """The word in "disease age" or "reference time"."""
    return "age" if timeline.is_age else "time"


def event_name(names: Mapping[int, str], cause: Any) -> str:
    """For the number of a cause, or for any event."""
    return "any event" if cause == ANY_EVENT else names.get(int(cause), f"event {cause}")


def setting(covariate: str, value: Any) -> str:
    return f"{covariate} = {value if isinstance(value, str) else format(value, 'g')}"


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def time_axis(ax: Axes, timeline: Timeline, what: str | None = None) -> Axes:
    """Label a horizontal axis that holds the cohort's times, and number it in the user's unit."""
    ax.set_xlabel(timeline.label(what))
    if (per_time := timeline.shown_per_time) != 1:
        ax.xaxis.set_major_locator(_RoundInUnit(per_time))
        ax.xaxis.set_major_formatter(
            FuncFormatter(lambda time, _: f"{round(time * per_time, 9) + 0:g}".replace("-", "−"))
        )
    return ax


class _RoundInUnit(MaxNLocator):
    def __init__(self, per_time: float) -> None:
        super().__init__(5, steps=STEPS)
        self.per_time = per_time

    def tick_values(self, vmin: float, vmax: float) -> list[float]:
        return [tick / self.per_time for tick in super().tick_values(vmin * self.per_time, vmax * self.per_time)]
