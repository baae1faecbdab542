"""The flow of one experiment: ingest, fit, personalize, simulate, evaluate, register."""

from pathlib import Path

from prefect.runtime import deployment

from leaspy_lib.data import Data

from .config.schema import Config, DataSettings
from .experiment import outputs, stages
from .experiment.record import Record, run_key, settings_key
from .orchestration.engine import claim, flow, task
from .runtime import terminal
from .runtime.failures import Failure
from .tracking import promotion, store, uploads


@task
def ingest(settings: DataSettings) -> Data:
    data = stages.ingest(settings)
    terminal.line("ingest", f"{data.n_subjects:,} subjects, {data.n_visits:,} visits, {len(data.outcomes)} outcomes")
    return data


@task
def fit(analysis: stages.Analysis) -> None:
    terminal.line("fit", f"{analysis.config.model.kind} model")
    analysis.fit(progress_bar=True)


@task
def personalize(analysis: stages.Analysis) -> None:
    terminal.line("personalize", "individual parameters")
    analysis.personalize()


@task
def simulate(analysis: stages.Analysis) -> None:
    terminal.line("simulate", "a cohort from the fitted model")
    analysis.simulate()


@task
def evaluate(analysis: stages.Analysis, tracked: store.Tracked, folder: Path) -> stages.Results:
    folds = analysis.config.evaluation.folds
    terminal.line("evaluate", f"{folds} folds" if folds else "without cross-validation")
    results = analysis.evaluate()
    results.record.run_id = tracked.run_id
    outputs.publish(results, folder)
    return results


@task
def register(results: stages.Results, data: Data, tracked: store.Tracked, folder: Path) -> str:
    terminal.line("register", results.record.config.name)
    uploads.log_results(tracked, results, folder)
    sentence = promotion.register(results.record, tracked.open(), data, stages.score)
    tracked.close()
    return sentence


@flow
def run(config: Config) -> None:
    claim()
    stages.prepare(config.compute)
    data = ingest(config.data)
    fingerprint = data.fingerprint()
    key = run_key(config, fingerprint)
    folder = config.folder(uploads.label(config, key))
    if deployment.id and _is_up_to_date(config, key, folder):
        terminal.line("Skipped", f"data, settings and code are as in {folder}")
        return
    outputs.check_free(folder, config)
    analysis = stages.Analysis(config, data, key)
    with uploads.track(config, fingerprint, key, {}) as tracked:
        if not tracked.run_id:
            terminal.line("MLflow", "does not answer: the run goes on, and tries again at the end")
        fit(analysis)
        personalize(analysis)
        simulate(analysis)
        results = evaluate(analysis, tracked, folder)
        try:
            registered = register(results, data, tracked, folder)
        except Failure as error:
            remedy = "The same command registers it, without fitting again."
            raise Failure(f"{error}\nThe model and its results are safe in {folder}. {remedy}") from None
    stages.forget_fit(key)
    terminal.say()
    terminal.summary(results.record)
    terminal.line("Results", terminal.short(folder / outputs.REPORT if results.report else folder))
    terminal.line("Model", registered)
    terminal.line("MLflow run", tracked.run_id)


def _is_up_to_date(config: Config, key: str, folder: Path) -> bool:
    """Whether the newest finished run with these settings had these data and this code, and its results are there."""
    with store.reaching():
        runs = store.find_runs([config.name], {uploads.SETTINGS: settings_key(config)})
        newest = next((each for each in runs if each.info.status == "FINISHED"), None)
    record = Record.find(folder)
    return bool(newest and record and newest.data.tags[uploads.KEY] == record.key == key)
