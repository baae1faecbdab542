"""The tasks of one experiment, as a run and each member of a sweep go through them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError

from ..config.schema import Config, DataSettings
from ..experiment import head_start, outputs, stages
from ..experiment.record import Record, run_key
from ..experiment.results import Results, gather
from ..runtime import terminal
from ..tracking import promotion, uploads
from ..tracking.runs import Tracked
from .engine import announce, log, task
from .workers import Workers


@task
def ingest(settings: DataSettings) -> Data:
    data = head_start.rest_of(stages.ingest)(settings)
    announce("ingest", f"{data.n_subjects:,} subjects, {data.n_visits:,} visits, {len(data.outcomes)} outcomes")
    return data


class Experiment:
    """One configuration on one cohort. A sweep's member has a `title`, and leaves the terminal to the sweep."""

    def __init__(self, config: Config, data: Data, fingerprint: str, workers: Workers, title: str = "") -> None:
        self.config, self.data, self.fingerprint, self.workers, self.title = config, data, fingerprint, workers, title
        self.key = run_key(config, fingerprint)
        self.label = f"{config.model.kind}-{self.key[:8]}"

    def tracked(self, tags: dict[str, str]) -> Tracked:
        return uploads.track(self.config, self.fingerprint, self.key, tags, self.title[:200] or self.label)

    def publish(self, folder: Path, tracked: Tracked) -> Results:
        """Every stage, and then the output folder."""

        def perform(stage: Callable, message: str, *inputs: Any) -> stages.Done:
            def call(*inputs: Any) -> stages.Done:
                return self.workers.call(stages.perform, self.config, head_start.rest_of(stage), *inputs)

            return self._task(stage.__name__, message, call, *inputs)

        def write(analysis: stages.Analysis) -> Results:
            results = gather(analysis, self.data, self.config, self.key)
            results.record.run_id = tracked.run_id
            outputs.publish(results, self.data, folder)
            return results

        analysis = stages.analyse(self.data, self.config, self.key, perform, progress_bar=not self.title)
        return self._task("publish", str(terminal.short(folder)), write, analysis)

    def upload(self, results: Results, folder: Path, tracked: Tracked) -> Record:
        def send(results: Results) -> Record:
            uploads.log_results(tracked, results, folder)
            return results.record.model_copy(update={"run_id": tracked.run_id})

        return self._task("upload", "to MLflow", send, results)

    def register(self, record: Record) -> promotion.Entry:
        def score(rival: Config) -> dict[str, float]:
            try:
                evaluation = self.workers.call(stages.perform, rival, stages.evaluate, self.data, rival).value
            except InputError:  # a kind of model that is no longer installed
                return {}
            return evaluation.metrics if evaluation else {}

        def enter(record: Record) -> promotion.Entry:
            entry = promotion.register(record, self.data, score)
            log(entry.sentence)
            return entry

        return self._task("register", self.config.name, enter, record)

    def _task(self, name: str, message: str, function: Callable[..., Any], *inputs: Any) -> Any:
        def announced(*inputs: Any) -> Any:
            log(message) if self.title else announce(name, message)
            return function(*inputs)

        return task(announced, name, self.title)(*inputs)
