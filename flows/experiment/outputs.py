"""The output folder. Its files appear together, and replace only those of an earlier run."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from leaspy_lib.data import write_csv
from leaspy_lib.errors import InputError

from ..config.composition import to_yaml
from ..config.schema import Config
from ..runtime import home
from ..runtime.failures import confidential
from .record import RECORD, digest
from .stages import Results

MODEL = "model.json"
REPORT = "report.html"
AS_EXPERIMENT = {"defaults": [{"override /data": "file"}]}  # so that `experiment=config.yaml` repeats the run
USUAL = [MODEL, REPORT, RECORD, "metrics.json", "config.yaml", "individual_parameters.csv", "simulated_cohort.csv"]


def check_free(folder: Path, config: Config, names: Iterable[str] = USUAL) -> list[str]:
    """Refuse to overwrite the run's own input, or a file that no run wrote. Returns the files of an earlier run."""
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise InputError(f"The output {folder} is a file, or lies in one. Give `output` a folder.")
    earlier = json.loads((folder / RECORD).read_bytes()).get("files", []) if (folder / RECORD).exists() else []
    inputs = {Path(path).resolve() for path in (config.data.path, config.data.subjects) if path}
    for name in {*names, *earlier}:
        path = folder / name
        if path.exists() and (name not in earlier or path.resolve() in inputs):
            raise InputError(f"This run would overwrite {path}. Move that file, or give another `output`.")
    return earlier


def publish(results: Results, folder: Path) -> None:
    with confidential("output"), home.lock(f"output-{digest(str(folder.resolve()))[:4]}"):
        is_new = not folder.exists()
        staging = folder.with_name(f".{folder.name}.partial") if is_new else folder / ".partial"
        shutil.rmtree(staging, ignore_errors=True)  # what a killed run left
        staging.mkdir(parents=True)
        try:
            _write(results, staging)
            if is_new:
                staging.rename(folder)
                return
            names = results.record.files
            for name in set(check_free(folder, results.record.config, names)).difference(names):
                (folder / Path(name).name).unlink(missing_ok=True)
            for name in names:
                (staging / name).replace(folder / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _write(results: Results, folder: Path) -> None:
    record = results.record
    results.model.save(folder / MODEL)
    (folder / "metrics.json").write_text(json.dumps(record.metrics, indent=2))
    (folder / "config.yaml").write_text(to_yaml(AS_EXPERIMENT | record.config.model_dump()), encoding="utf-8")
    for name, table in (results.aggregates | results.individuals).items():
        write_csv(table, folder / f"{name}.csv")
    if results.report:
        (folder / REPORT).write_bytes(results.report)
    record.files = [*sorted(path.name for path in folder.iterdir()), RECORD]
    (folder / RECORD).write_text(record.model_dump_json(indent=2), encoding="utf-8")
