"""The flow that analyses a randomised trial."""

from pathlib import Path

import numpy as np

from leaspy_lib.data import Data, write_csv
from leaspy_lib.data.names import matches
from leaspy_lib.data.portrait import FEWEST_DESCRIBED
from leaspy_lib.errors import InputError
from leaspy_lib.files import replacing
from leaspy_lib.report.trial import conclusions, write_trial_report
from leaspy_lib.studies import TreatmentEffect, treatment_effect

from .config.schema import DataSettings, Effect
from .experiment import outputs, stages
from .experiment.record import PLACES, RECORD, digest, environment
from .orchestration import engine
from .orchestration.tasks import ingest
from .orchestration.workers import for_jobs
from .runtime import terminal
from .tracking.runs import Tracked

TABLES = {"effect": "table", "effect_by_outcome": "by_outcome", "effect_mmrm": "mmrm", "effect_means": "means"}


def reading(job: Effect) -> DataSettings:
    """With the study's columns among the covariates, unless the data's settings give them a role already."""
    listed = getattr(job.data, "covariates", [])
    listed = [listed] if isinstance(listed, str) else listed
    known = [*listed, *(outcome.name for outcome in job.data.outcomes or ())]
    needed = [name for name in (job.study.arm, *job.study.strata, *job.study.covariates) if not matches(name, known)]
    return DataSettings.model_validate(job.data.given() | {"covariates": [*listed, *needed]})


@engine.task
def analyse(job: Effect, data: Data) -> TreatmentEffect:
    engine.announce("analyse", "one fit without the arms, and then re-randomisation")
    model = job.model.build() if job.model else None
    return treatment_effect(data, model=model, seed=job.seed, device=job.compute.device, **job.study.given())


@engine.task
def publish(job: Effect, result: TreatmentEffect, folder: Path) -> list[Path]:
    """Returns the tables, the main one first, and the figure."""
    tables = {folder / f"{name}.csv": getattr(result, attribute) for name, attribute in TABLES.items()}
    report, image = folder / outputs.REPORT, folder / "effect.png"
    for path, table in tables.items():
        outputs.check_table(path, table.columns, job.data.files)
    if (report.exists() or image.exists()) and ((folder / RECORD).exists() or not next(iter(tables)).exists()):
        raise InputError(
            f"This would overwrite a report or figure in {folder} that is no trial's. Give another `output`."
        )
    for path, table in tables.items():
        write_csv(table, path)
    [png] = write_trial_report(report, result, f"Effect of treatment: {job.name}").values()
    with replacing(image) as temporary:
        temporary.write_bytes(png)
    return [*tables, image]


@engine.task
def upload(tracked: Tracked, result: TreatmentEffect, files: list[Path]) -> None:
    """The means of a handful describe them, so a trial with such a visit sends only its pooled result."""
    metrics = {f"{arm}/{name}": value for arm, row in result.table.iterrows() for name, value in row.items()}
    tracked.log({}, {name: value for name, value in metrics.items() if np.isfinite(value)}, {})
    tracked.upload(*(files if _fewest_seen(result) >= FEWEST_DESCRIBED else files[:1]))


@engine.flow
def effect(job: Effect) -> None:
    stages.prepare(job.compute)
    data = ingest(reading(job))
    sources = {"data.fingerprint": data.fingerprint()}
    label = f"effect-{digest(job.model_dump(exclude=PLACES), sources, environment())[:8]}"
    engine.rename(f"{job.name} {label}")
    with for_jobs(job), stages.threads_for(data), Tracked(job.name, label, job.flat() | sources, {}) as tracked:
        result = analyse(job, data)
        files = publish(job, result, job.folder(label))
        lines = [*(("Result", each) for each in conclusions(result)), *(("Note", note) for note in result.notes)]
        place = ("Results", str(terminal.short(job.folder(label))))
        if result.sizes.min() >= FEWEST_DESCRIBED:
            upload(tracked, result, files)
        engine.summarize(tracked, [*(lines if _fewest_seen(result) >= FEWEST_DESCRIBED else []), place])
        tracked.close()
    terminal.say()
    terminal.lines([*lines, place, ("MLflow run", str(tracked.run_id))])


def _fewest_seen(result: TreatmentEffect) -> int:
    """In any arm at any visit that it attends."""
    counts = result.means["subjects"]
    return int(counts[counts > 0].min())
