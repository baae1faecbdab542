"""Cohorts drawn from a model, by the same parts that give its likelihood."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError
from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.models.design import drop_out
from leaspy_lib.models.individuals import Individuals, effects_table, individuals_in, line_columns
from leaspy_lib.models.result import Result
from leaspy_lib.parts.blocks import subjects_of
from leaspy_lib.parts.chain import Measurements
from leaspy_lib.parts.clock import XI, When
from leaspy_lib.parts.hazards.hazard import Visits
from leaspy_lib.parts.joint_density import JointDensity
from leaspy_lib.parts.noise.deviations import LEVEL, SERIAL, SLOPE, PersonalLine

CELLS_PER_PASS = {"cpu": 100_000, "cuda": 20_000_000}


class Simulation(NamedTuple):
    data: Data
    individual_parameters: pd.DataFrame


@torch.inference_mode()
def simulate(
    result: Result,
    device: torch.device,
    plan: Data,
    random: np.random.Generator,
    effects: pd.DataFrame | None,
    pace: np.ndarray,
    dropout: float,
    missing: float,
) -> Simulation:
    """Fill a `plan` of visits. Subjects have the given `effects` or drawn ones, and clocks that run at `pace`."""
    blueprint, density = result.blueprint, result.density(device)
    drawn, cluster = density.effects.draw(subjects_of(blueprint.cohort(plan), device, torch.float64), random)
    plan = drop_out(plan, dropout, random)
    lines = _personal_lines(density, drawn, random)
    if effects is not None:
        given, leading = individuals_in(effects, blueprint)[1], density.effects.law.source_rows.stop
        drawn[0, :leading, 0] = drawn.new_tensor(given.effects[:, :leading].T)
        for kind, k in (place for column, place in line_columns(blueprint).items() if column in effects):
            lines[kind, 0, k, 0, 0] = drawn.new_tensor(given.lines[:, kind, k])
    if density.clocked and not (drawn[:, XI].abs() < 100).all():
        raise InputError("Some subjects would have a speed beyond e^±100. Check xi_mean and xi_std.")

    visits = _visits(blueprint, plan, pace, device)
    z = density.effects_of(drawn, visits.when.take(torch.from_numpy(plan.starts[:-1]).to(device)).subjects)
    for factor in density.measurements:
        if sampled := factor.chain.find(PersonalLine):
            z[:, sampled.rows] = sampled.standard(factor.values, _line_of(factor, lines))
    owner = torch.from_numpy(plan.subject_of_visit).to(device)
    scaled = torch.cat([_measurements(factor, z, lines, visits, owner, random) for factor in density.measurements])
    declared = [name for name, outcome in blueprint.outcomes.items() if outcome.declared]
    values = blueprint.own_units(scaled.T.cpu().numpy(), declared)  # they stay within their limits, as real ones do
    levelled = [
        name in blueprint.top_levels and blueprint.outcomes[name].limits[0] % 1 == 0 for name in blueprint.outcomes
    ]
    values[:, levelled] = values[:, levelled].round(9)
    data = _with_losses(replace(plan, values=values, outcomes=blueprint.outcomes), missing, blueprint, random)
    if density.events:
        data = _with_events(blueprint, density, data, z, pace, random)
    data = data.keep_visits(~np.isnan(data.values).all(1), hindsight=True) if missing else data

    truth = Individuals(drawn[0, :, 0].T.cpu().numpy(), lines[:, 0, :, 0, 0].movedim(-1, 0).cpu().numpy())
    table = effects_table(result, plan, truth)
    return Simulation(
        data, table.assign(cluster=cluster.cpu().numpy()) if blueprint.n_clusters > 1 and effects is None else table
    )


def _visits(blueprint: Blueprint, plan: Data, pace: np.ndarray, device: torch.device) -> Visits:
    cohort, owner = blueprint.cohort(plan), torch.from_numpy(plan.subject_of_visit).to(device)
    subjects = subjects_of(cohort, device, torch.float64).map(lambda each: each[..., owner])
    like = subjects.anchor
    when = When(
        subjects,
        like.new_tensor(plan.times)[None, None] - like,
        like.new_tensor(cohort.visit_covariates.T)[:, None, None],
    )
    if plan.outcomes:
        latest = pd.DataFrame(cohort.values).groupby(plan.subject_of_visit).ffill().to_numpy()
        when = when._replace(latest=like.new_tensor(latest.T)[:, None, None])
    return Visits(when if (pace == 1).all() else when.slowed(like.new_tensor(pace)[owner][None, None]), plan.starts)


def _personal_lines(density: JointDensity, drawn: Tensor, random: np.random.Generator) -> Tensor:
    """Every subject's personal levels and slopes, (2, 1, K, 1, 1, N)."""
    count = drawn.shape[-1]
    lines = drawn.new_zeros(2, 1, density.measurements[-1].chain.outcomes.stop, 1, 1, count)
    for factor in density.measurements:
        chain, line = factor.chain, {}
        if sampled := chain.find(PersonalLine):
            line = sampled.line(factor.values, drawn)
        elif chain.deviations:
            normals = random.standard_normal((1, 2, factor.packing.shape[0], 1, 1, count))
            line = chain.deviations.line(factor.values, drawn.new_tensor(normals))
        for kind, each in line.items():
            lines[(LEVEL, SLOPE).index(kind), :, chain.outcomes] = each
    return lines


def _line_of(factor: Measurements, lines: Tensor) -> dict[str, Tensor]:
    return dict(zip((LEVEL, SLOPE), lines[:, :, factor.chain.outcomes], strict=True))


def _measurements(
    factor: Measurements, z: Tensor, lines: Tensor, visits: Visits, owner: Tensor, random: np.random.Generator
) -> Tensor:
    """(K, V) on the model's scale."""
    chain, values, size = factor.chain, factor.values, factor.packing.shape[0]
    serial = _serial_process(factor, visits, random) if chain.deviations and SERIAL in chain.deviations.kinds else None
    pieces, per_pass = [], max(CELLS_PER_PASS[z.device.type] // size, 1)
    for rows in (slice(first, first + per_pass) for first in range(0, len(owner), per_pass)):
        when, whose = visits.when.take(rows), owner[rows]
        signal = chain.signal(values, z[..., whose], when)
        if chain.deviations and not chain.find(PersonalLine):
            signal = chain.deviations.added(signal, _line_of(factor, lines[..., whose]), when)
        if serial is not None:
            signal = signal + serial[:, None, None, rows]
        uniform = z.new_tensor(random.uniform(1e-16, 1, (len(whose), size)).T)[None, :, None, None]
        pieces.append(chain.restored(values, chain.law.quantile(uniform, signal, **chain.law.own(values)))[0, :, 0, 0])
    return torch.cat(pieces, 1)


def _serial_process(factor: Measurements, visits: Visits, random: np.random.Generator) -> Tensor:
    """(K, V). After a wait, the share φ = exp(−wait / range) of a value is kept, and the rest is drawn afresh."""
    std, memory = (factor.values[name][0, :, 0, 0] for name in ("serial_std", "serial_range"))
    times, counts = visits.when.elapsed[0, 0], np.diff(visits.starts)
    process = std * std.new_tensor(random.standard_normal((len(std), len(times))))
    for rank in range(1, counts.max()):
        at = torch.from_numpy(visits.starts[:-1][counts > rank] + rank).to(times.device)
        kept = ((times[at - 1] - times[at]) / memory).exp()
        process[:, at] = kept * process[:, at - 1] + (1 - kept.square()).sqrt() * process[:, at]
    return process


def _with_losses(data: Data, missing: float, blueprint: Blueprint, random: np.random.Generator) -> Data:
    """Each value is lost with this chance. The first visit is spared if a subject would be left with nothing."""
    if not missing:
        return data
    lost = (random.random(data.values.shape) < missing)[:, blueprint.user_order]
    first = data.starts[:-1]
    needed = lost[first].all(1) if blueprint.n_events else np.logical_and.reduceat(lost.all(1), first)
    lost[first[needed]] = False
    return replace(data, values=np.where(lost, np.nan, data.values))


def _with_events(
    blueprint: Blueprint, density: JointDensity, data: Data, z: Tensor, pace: np.ndarray, random: np.random.Generator
) -> Data:
    """Events end follow-up, and are censored at the last planned visit. The first visit always takes place."""
    assert density.events
    hazard = density.events.hazard
    plan = data if hazard.follows_measurements else replace(data, values=data.values[:, :0], outcomes={})
    visits, first = _visits(blueprint, plan, pace, z.device), data.first_times
    exponential = z.new_tensor(random.exponential(size=(data.n_subjects, blueprint.n_events)).T)
    time, cause = hazard.first_event(density.events.values, z, visits, blueprint.delayed_entry, exponential).min(0)
    age = time.cpu().numpy() + visits.when.subjects.anchor[0].cpu().numpy()[data.starts[:-1]]
    events = {
        "EVENT_TIME": np.minimum(age, data.last_times),
        "EVENT_BOOL": (cause.cpu().numpy() + 1) * (age <= data.last_times),
    }
    followed = data.times <= np.maximum(age, first)[data.subject_of_visit]
    return replace(data, events=pd.DataFrame(events, index=data.ids)).keep_visits(followed, hindsight=True)
