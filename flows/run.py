"""The flow of one experiment, from its table of visits to the registry."""

from pathlib import Path

from prefect.states import Completed, State

from .config.schema import Config
from .experiment import checkpoints, outputs
from .experiment.record import Record, settings_key
from .orchestration import engine
from .orchestration.tasks import Experiment, ingest
from .orchestration.workers import ThisProcess, for_jobs
from .runtime import terminal
from .runtime.failures import Failure
from .tracking import promotion, store, uploads


@engine.flow
def run(config: Config) -> State:
    workers = ThisProcess()
    workers.check(config.compute)
    data = ingest(config.data)
    experiment = Experiment(config, data, data.fingerprint(), workers)
    folder = config.folder(experiment.label)
    engine.rename(f"{config.name} {experiment.label}")
    if engine.is_scheduled() and (earlier := _up_to_date(experiment, folder)):
        terminal.line("Skipped", message := f"data, settings and code are as in {folder}")
        entry = promotion.entry(earlier)
        return engine.ending(*entry) if entry.held else Completed(name="Skipped", message=message)
    outputs.check_free(folder, config, data)
    with for_jobs(config), experiment.tracked({}) as tracked:
        if not tracked.run_id:
            engine.announce("MLflow", "does not answer: the run goes on, and tries again at the end")
        results = experiment.publish(folder, tracked)
        try:
            record = experiment.upload(results, folder, tracked)
            entry = experiment.register(record)
            place = terminal.short(folder / outputs.REPORT if results.report else folder)
            ending = [("Results", str(place)), ("Model", entry.sentence)]
            engine.summarize(tracked, [*record.summary(for_storage=True), *ending])
            tracked.close()
        except Failure as error:
            remedy = "The same command registers it, without fitting again."
            raise Failure(f"{error}\nThe model and its results are safe in {folder}. {remedy}") from None
    checkpoints.forget(experiment.key)
    terminal.say()
    terminal.lines([*record.summary(), *ending, ("MLflow run", str(tracked.run_id))])
    return engine.ending(*entry)


def _up_to_date(experiment: Experiment, folder: Path) -> Record | None:
    """The newest finished run with these settings, if it had these data and this code, and its results are there."""
    with store.reaching():
        runs = store.find_runs([experiment.config.name], {uploads.SETTINGS: settings_key(experiment.config)})
        newest = next((each for each in runs if each.info.status == "FINISHED"), None)
    record = Record.find(folder)
    if newest and record and newest.data.tags[uploads.KEY] == record.key == experiment.key:
        return record.model_copy(update={"run_id": newest.info.run_id})
    return None
