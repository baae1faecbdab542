"""The flows that end in a table and a plot: a recovery study, and the power of a trial."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from leaspy_lib.data import Data, write_csv
from leaspy_lib.files import replacing
from leaspy_lib.report import plots, to_png
from leaspy_lib.studies import recovery_study, trial_power

from .config.schema import Job, Recovery, Trial
from .experiment import outputs, stages
from .experiment.record import digest, environment
from .orchestration import engine, workers
from .orchestration.tasks import ingest
from .prediction import Predictor
from .runtime import terminal
from .tracking import addresses
from .tracking.runs import Tracked


@engine.task
def load(address: str) -> Predictor:
    engine.log(address)
    return addresses.predictor(address)


@engine.task
def simulate_and_refit(job: Recovery, truth: Any) -> pd.DataFrame:
    engine.announce("recovery", "simulating")
    table = recovery_study(truth.model, seed=job.seed, device=job.compute.device, **stages.design(job.study))
    return table.rename_axis("parameter")


@engine.task
def simulate_trials(job: Trial, truth: Any, cohort: Data | None) -> pd.DataFrame:
    engine.announce("trial", "simulating")
    analysed = job.study.analysed.build() if job.study.analysed else None
    return trial_power(truth.model, cohort, seed=job.seed, analysed=analysed, **job.study.given("analysed"))


@engine.flow
def recovery(job: Recovery, model: str) -> None:
    truth = load(model)
    sources = {"model": model, "model.digest": truth.digest}
    study("recovery", job, sources, lambda: simulate_and_refit(job, truth), plots.recovery, truth.is_withheld)


@engine.flow
def trial(job: Trial, model: str) -> None:
    truth, cohort = load(model), ingest(job.data) if job.data else None
    sources = {"model": model, "model.digest": truth.digest, "data.fingerprint": cohort and cohort.fingerprint()}
    study("trial", job, sources, lambda: simulate_trials(job, truth, cohort), plots.power_by_analysis)


def study(
    kind: str,
    job: Job,
    sources: dict[str, Any],
    compute: Callable[[], pd.DataFrame],
    draw: Callable[[pd.DataFrame], Axes],
    is_withheld: bool = False,
) -> None:
    """A tracked run around `compute`, which leaves `kind`.csv and .png in the output and, unless withheld, in MLflow.

    `sources` say what the result depends on besides the job.
    """
    stages.prepare(job.compute)
    settings = job.flat() | sources
    label = f"{kind}-{digest(settings, environment())[:8]}"
    csv, png = (job.folder(label) / f"{kind}.{suffix}" for suffix in ("csv", "png"))
    engine.rename(f"{job.name} {label}")

    @engine.task
    def publish(table: pd.DataFrame) -> None:
        outputs.check_table(csv, table.columns)
        write_csv(table, csv)
        with replacing(png) as image:
            image.write_bytes(to_png(draw(table).figure))
        engine.announce("Results", str(terminal.short(csv.parent)))
        if not is_withheld:
            tracked.upload(csv, png)

    with workers.for_jobs(job), Tracked(job.name, label, settings, {}) as tracked:
        table = compute()
        terminal.say(text := terminal.as_text(table, index=table.index.name is not None))
        publish(table)
        engine.summarize(tracked, [("Results", str(terminal.short(csv.parent)))], "" if is_withheld else text)
        tracked.close()
    terminal.line("MLflow run", tracked.run_id)
