"""The flows that simulate from a fitted model: a recovery study, and the power of a trial."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from leaspy_lib.data import Data, write_csv
from leaspy_lib.files import replacing
from leaspy_lib.report import plots, to_png
from leaspy_lib.studies import recovery_study, trial_power

from .config.schema import Job, Recovery, Trial
from .experiment import stages
from .experiment.record import digest, environment
from .orchestration.engine import flow, task
from .run import ingest
from .runtime import terminal
from .runtime.failures import confidential
from .tracking import addresses, store


@task
def simulate_and_refit(job: Recovery, truth: Any) -> pd.DataFrame:
    with confidential("recovery"):
        table = recovery_study(truth, seed=job.seed, device=job.compute.device, **stages.design(job.study))
    return table.rename_axis("parameter")


@task
def simulate_trials(job: Trial, truth: Any, cohort: Data | None) -> pd.DataFrame:
    with confidential("trial"):
        return trial_power(truth, cohort, seed=job.seed, **job.study.given())


@flow
def recovery(job: Recovery, model: str) -> None:
    _study("recovery", job, model, lambda truth: simulate_and_refit(job, truth), plots.recovery)


@flow
def trial(job: Trial, model: str) -> None:
    cohort = ingest(job.data) if job.data else None
    _study("trial", job, model, lambda truth: simulate_trials(job, truth, cohort), plots.power, cohort)


def _study(
    kind: str,
    job: Job,
    address: str,
    compute: Callable[[Any], pd.DataFrame],
    draw: Callable[[pd.DataFrame], Axes],
    cohort: Data | None = None,
) -> None:
    stages.prepare(job.compute)
    truth = addresses.predictor(address).model
    with tempfile.TemporaryDirectory() as temporary:
        truth.save(saved := Path(temporary) / "model.json")
        sources = {"model.digest": digest(saved.read_text()), "data.fingerprint": cohort and cohort.fingerprint()}
    settings = job.flat() | sources | {"model": address}
    label = f"{kind}-{digest(settings, environment())[:8]}"
    csv, png = (job.folder(label) / f"{kind}.{suffix}" for suffix in ("csv", "png"))
    with store.Tracked(job.name, label, settings, {}) as tracked:
        terminal.line(kind, "simulating")
        table = compute(truth)
        write_csv(table, csv)
        with replacing(png) as image:
            image.write_bytes(to_png(draw(table).figure))
        terminal.table(table, index=table.index.name is not None)
        terminal.line("Results", terminal.short(csv.parent))
        tracked.upload(csv, png)
        tracked.close()
    terminal.line("MLflow run", tracked.run_id)
