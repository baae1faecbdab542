"""Writing to one MLflow run."""

import os
import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from mlflow.entities import Metric, Param

from ..experiment.record import as_text
from ..runtime import liveness
from ..runtime.failures import Failure, Transient
from .store import OWNER, client, experiment_id, reaching

PARENT = "mlflow.parentRunId"
LONGEST_PARAMETER, LONGEST_TAG = 6000, 5000


def _params(settings: Mapping[str, Any]) -> list[Param]:
    return [Param(name, text[:LONGEST_PARAMETER]) for name, text in as_text(settings).items()]


class Tracked:
    """An MLflow run that ends with its `with` block. While the store is away, work goes on without it."""

    def __init__(self, experiment: str, title: str, settings: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        self.experiment, self.title, self.tags, self._unlogged = experiment, title, dict(tags), settings
        self.run_id: str | None = None
        self._is_open = False

    def __enter__(self) -> Self:
        with suppress(Transient):
            self.open()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with suppress(Failure):  # the next command closes it, once the store is back
            self.close("FAILED" if kind is None or issubclass(kind, Exception) else "KILLED")

    def resume(self, run_id: str) -> None:
        """Go on with an earlier run, which keeps the settings that it was logged with."""
        self.run_id, self._unlogged = run_id, {}

    def open(self) -> str:
        from prefect.runtime import flow_run  # not above: the commands that only read need no Prefect

        with reaching():
            if self.run_id is None:
                origin = {"prefect.flow_run": flow_run.id, "prefect.worker": os.environ.get("PREFECT__WORKER_NAME")}
                tags = self.tags | as_text(origin) | {OWNER: liveness.owner()}
                self.run_id = client().create_run(experiment_id(self.experiment), None, tags, self.title).info.run_id
            elif not self._is_open:
                client().set_tag(self.run_id, OWNER, liveness.owner())
                client().update_run(self.run_id, "RUNNING")
            self._is_open = True
            if self._unlogged:
                client().log_batch(self.run_id, params=_params(self._unlogged))
                self._unlogged = {}
        return self.run_id

    def close(self, status: str = "FINISHED") -> None:
        if self._is_open:
            with reaching():
                client().set_terminated(str(self.run_id), status)
            self._is_open = False

    def log(
        self, params: Mapping[str, Any], metrics: Mapping[str, float], curves: Mapping[str, Mapping[int, float]]
    ) -> None:
        now = int(time.time() * 1000)
        series = {name: {0: value} for name, value in metrics.items()} | dict(curves)
        points = [
            Metric(re.sub(r"[^\w/-]+", "_", name).strip("_"), float(value), now, int(step))
            for name, values in series.items()
            for step, value in values.items()
        ]
        with reaching():
            client().log_batch(self.open(), points, _params(params))

    def describe(self, markdown: str) -> str:
        """Set the text at the top of the run's page. Returns the ID of its experiment."""
        with reaching():
            client().set_tag(self.open(), "mlflow.note.content", markdown[:LONGEST_TAG])
            return client().get_run(self.open()).info.experiment_id

    def upload(self, *files: Path) -> None:
        with reaching():
            for file in files:
                client().log_artifact(self.open(), str(file))

    @contextmanager
    def artifacts(self) -> Iterator[Path]:
        """A folder whose content is uploaded at the end of the block."""
        with reaching(), tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
            client().log_artifacts(self.open(), folder)
