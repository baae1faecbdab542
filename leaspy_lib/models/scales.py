"""The sizes and knots that a model's parts take from its cohort."""

from dataclasses import dataclass, field

import numpy as np

from leaspy_lib.errors import InputError
from leaspy_lib.parts.cohort import ScaledCohort
from leaspy_lib.parts.noise.transform import N_KNOTS, knots_of
from leaspy_lib.parts.splines import knots_for

SAMPLED_SUBJECTS, TREND_KNOTS, HAZARD_KNOTS, EVENTS_PER_KNOT = 20_000, 4, 5, 15
SAME_ENTRY = 0.25  # entries that spread less than this share of the follow-up cannot tell time from time since entry


@dataclass(frozen=True)
class Scales:
    """Rounded averages and quantiles, so that none is one subject's. Values are on the model's scale, by outcome."""

    follow_up: float = 1.0  # the mean time from the first visit to a later one
    visit_interval: float = 1.0
    entries_differ: bool = True
    origin: float = 0.0  # where a trend in time starts
    entry_knots: tuple[float, ...] = ()
    time_knots: tuple[float, ...] = ()
    hazard_knots: tuple[float, ...] = ()
    centres: dict[str, float] = field(default_factory=dict)
    spreads: dict[str, float] = field(default_factory=dict)
    transform_knots: dict[str, tuple[float, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("entry_knots", "time_knots", "hazard_knots"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        object.__setattr__(
            self, "transform_knots", {name: tuple(map(float, each)) for name, each in self.transform_knots.items()}
        )
        knots = [self.entry_knots, self.time_knots, self.hazard_knots, *self.transform_knots.values()]
        sizes = np.array(
            [
                self.follow_up,
                self.visit_interval,
                *self.spreads.values(),
                *(gap for each in knots for gap in np.diff(each)),
            ],
            float,
        )
        places = np.array([self.origin, *self.centres.values()], float)
        complete = all(len(each) == N_KNOTS for each in self.transform_knots.values()) and max(map(len, knots)) < 100
        if not (complete and ((sizes > 1e-30) & (sizes < 1e30)).all() and (abs(places) < 1e30).all()):
            raise InputError("The scales of a model must be positive and finite, and its knots must increase.")

    @classmethod
    def of(cls, cohort: ScaledCohort, names: list[str], transformed: bool, hazard_on_age: bool | None) -> "Scales":
        """The hazard needs no knots if `hazard_on_age` is None."""
        if len(cohort) > SAMPLED_SUBJECTS:
            cohort = cohort.take(np.arange(0, len(cohort), len(cohort) // SAMPLED_SUBJECTS))
        first, times = cohort.first_times, cohort.times
        since_entry = times - np.repeat(first, np.diff(cohort.starts))
        gaps = np.diff(since_entry)[since_entry[1:] > 0]
        follow_up = _rounded(since_entry.sum() / len(gaps)) if len(gaps) else 1.0
        entries_differ = bool(first.std() > SAME_ENTRY * follow_up)
        origin = _rounded(times.mean(), times.std()) if entries_differ else _rounded(np.median(first), follow_up)
        seen = ~np.isnan(cohort.values)
        centres = np.where(seen, cohort.values, 0).sum(0) / seen.sum(0).clip(min=1)
        spreads = np.sqrt(np.where(seen, (cohort.values - centres) ** 2, 0).sum(0) / seen.sum(0).clip(min=1))
        spreads = np.where(spreads > 0, spreads, 1.0)
        return cls(
            follow_up,
            _rounded(np.median(gaps)) if len(gaps) else 1.0,
            entries_differ,
            origin,
            _at_least_two(knots_for(since_entry, TREND_KNOTS, 0.0), follow_up),
            _at_least_two(knots_for(times, TREND_KNOTS, None if entries_differ else origin), follow_up),
            () if hazard_on_age is None else _hazard_knots(cohort, hazard_on_age, follow_up),
            {name: _rounded(centre, spread) for name, centre, spread in zip(names, centres, spreads, strict=True)},
            {name: _rounded(spread) for name, spread in zip(names, spreads, strict=True)},
            {name: knots_of(column) for name, column in zip(names, cohort.values.T, strict=True) if transformed},
        )

    @classmethod
    def nominal(cls, follow_up: float, names: list[str]) -> "Scales":
        """For a model whose parameters are given: even knots over the follow-up and over the model's scale."""
        knots = tuple(np.linspace(0, 2 * follow_up, TREND_KNOTS))
        by_outcome = (dict.fromkeys(names, each) for each in (0.5, 0.25, tuple(np.linspace(0, 1, N_KNOTS))))
        return cls(follow_up, follow_up / 3, False, 0.0, knots, knots, knots, *by_outcome)  # type: ignore[arg-type]


def _hazard_knots(cohort: ScaledCohort, on_age: bool, follow_up: float) -> tuple[float, ...]:
    times = (cohort.exit - (0 if on_age else cohort.first_times))[cohort.cause > 0]
    if not len(times):
        return 0.0, follow_up
    return _at_least_two(knots_for(times, int(np.clip(len(times) // EVENTS_PER_KNOT, 2, HAZARD_KNOTS))), follow_up)


def _at_least_two(knots: tuple[float, ...], gap: float) -> tuple[float, ...]:
    return knots if len(knots) > 1 else (knots[0], knots[0] + gap)


def _rounded(value: float, spread: float | None = None) -> float:
    """To three digits of its own size, or of `spread`."""
    return float(np.round(value, 2 - int(np.floor(np.log10(max(abs(value) if spread is None else spread, 1e-300))))))
