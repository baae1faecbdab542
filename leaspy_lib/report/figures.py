"""Figures without pyplot's global state, and users' text shown as typed."""

import io
import math
import textwrap
from collections.abc import Collection
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from leaspy_lib.errors import unknown
from leaspy_lib.models.base import Model

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#707070"
PALETTE = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's, for colour blindness
PANEL = (3.6, 2.7)  # inches, margins included
RIGHT, BOTTOM, TOP = 0.15, 0.55, 0.3
X_LABEL = 0.27  # below the axes
DPI = 150
STEPS = [1, 2, 5, 10]  # between ticks


def color(number: int) -> str:
    return PALETTE[number % len(PALETTE)]


def literal(text: object, width: int = 26, lines: int = 2) -> str:
    """Text for a label: never read as mathematics, wrapped, and shortened in the middle if it is still too long."""
    wrapped = textwrap.wrap(str(text), width)
    if len(wrapped) > lines:
        head, tail = wrapped[lines - 1][: width // 2 - 1], str(text)[-(width // 2) :]
        wrapped[lines - 1 :] = [f"{head}…{tail}"]
    return "\n".join(wrapped).replace("$", r"\$")


def panels(count: int, columns: int = 3, size: tuple[float, float] = PANEL, left: float = 0.85) -> list[Axes]:
    """`count` axes in one figure. Margins are fixed, since a layout engine would draw everything twice."""
    columns = min(columns, count)
    width, height = size[0] * columns, size[1] * math.ceil(count / columns)
    figure, axes = Figure(figsize=(width, height), dpi=DPI), []
    extent = (size[0] - left - RIGHT) / width, (size[1] - BOTTOM - TOP) / height
    for panel in range(count):
        row, column = divmod(panel, columns)
        x, y = column * size[0] + left, height - (row + 1) * size[1] + BOTTOM
        ax = figure.add_axes((x / width, y / height, *extent))
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=8.5)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=STEPS, min_n_ticks=3))
            axis.label.set_fontsize(9.5)
        ax.xaxis.set_label_coords(0.5, -X_LABEL / (size[1] - BOTTOM - TOP))  # or every tick is measured twice
        title(ax, "")
        axes.append(ax)
    return axes


def given_or_new(ax: Axes | None) -> Axes:
    return panels(1, size=(5.6, 3.8))[0] if ax is None else ax


def row_panels(count: int, n_rows: int) -> list[Axes]:
    """Axes with room for `n_rows` named rows."""
    return panels(count, 2, size=(5.4, BOTTOM + TOP + 0.3 + 0.2 * n_rows), left=2.3)


def name_rows(ax: Axes | None, names: Collection[Any]) -> Axes:
    """Put `names` down the side, at heights 0, 1, …"""
    ax = row_panels(1, len(names))[0] if ax is None else ax
    ax.set_yticks(range(len(names)), [literal(name, 32, lines=1) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    return ax


def title(ax: Axes, text: str) -> None:
    """At a given height: left to find one, Matplotlib measures every tick label."""
    ax.set_title(text, fontsize=9.5, y=1)


def legend(ax: Axes, everywhere: bool = False, **options: Any) -> Axes:
    """By default in the first panel of a figure only."""
    if everywhere or ax is ax.figure.axes[0]:
        ax.legend(**{"fontsize": 7.5, "framealpha": 0.6, "edgecolor": "none", "labelspacing": 0.3} | options)
    return ax


def outcome_axis(ax: Axes, model: Model, outcome: str) -> Axes:
    """Name the vertical axis once all is drawn. It is logarithmic if the outcome is, and spans enough to need it."""
    low, high = ax.dataLim.intervaly
    if model.outcomes[outcome].log and high > 8 * low > 0:
        ax.set_yscale("log")
        ax.yaxis.set(major_locator=LogLocator(subs=(1, 3) if high < 1000 * low else (1,)), minor_locator=NullLocator())
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.set_ylabel(literal(outcome))
    return ax


def column_of(model: Model, outcome: str) -> int:
    if outcome not in model.outcomes:
        raise unknown("outcome", outcome, model.outcomes)
    return list(model.outcomes).index(outcome)


def to_png(figure: Figure | SubFigure) -> bytes:
    buffer = io.BytesIO()
    figure.figure.savefig(buffer, format="png", metadata={"Software": None}, pil_kwargs={"compress_level": 2})
    return buffer.getvalue()
