"""What commands write for the user. It replaces only their own earlier files, and a run's files appear together."""

import csv
import json
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from leaspy_lib.data import Data, write_csv
from leaspy_lib.errors import InputError
from leaspy_lib.files import OWNER_ONLY, move_over

from ..config.composition import to_yaml
from ..config.schema import Config
from ..runtime import home
from ..runtime.failures import HeldBack
from . import cohorts
from .record import MODEL, RECORD, Damaged, Record, digest
from .results import Results

REPORT = "report.html"
AS_EXPERIMENT = {"defaults": [{"override /data": "file"}]}  # so that `experiment=config.yaml` repeats the run
USUAL = [MODEL, REPORT, RECORD, "metrics.json", "config.yaml", "individual_parameters.csv", "simulated_cohort.csv"]


def about_subjects(results: Results) -> set[str]:
    """The names of the files that say something about single subjects."""
    record = results.record
    return set(record.files) if record.revealing else {REPORT, *(f"{name}.csv" for name in results.individuals)}


def check_table(path: Path, columns: Iterable[str | re.Pattern[str]], inputs: Iterable[str | Path] = ()) -> None:
    """Refuse to write a table over an input, or over a file that lacks the `columns` of an earlier one of its kind."""
    if opening := _opening(path):
        header = next(csv.reader(opening.splitlines()[:1]))
        found = (each in header if isinstance(each, str) else any(map(each.fullmatch, header)) for each in columns)
        _check_earlier(path, all(found), inputs)


def check_page(path: Path, mark: str, inputs: Iterable[str | Path] = ()) -> None:
    """The same for a page, which is known by a `mark` in its head."""
    if opening := _opening(path):
        _check_earlier(path, mark in opening, inputs)


def _opening(path: Path) -> str:
    if not path.exists():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(100_000)


def _check_earlier(path: Path, is_earlier_result: bool, inputs: Iterable[str | Path]) -> None:
    if not is_earlier_result or _is_one_of(path, inputs):
        raise InputError(f"This would overwrite {path}, which is not an earlier result. Move it, or write elsewhere.")


def check_cohort(folder: Path, earlier: Record, config: Config, *data: Data) -> None:
    """Refuse to replace an earlier run's results, unless some of these data continue its cohort."""
    if not config.new_cohort and all(changes := [cohorts.change(earlier, each) for each in data]):
        raise HeldBack(
            f"The results in {folder} stay as they are: {changes[0]}. "
            "Check the data. If they are right, give another `output`, or run once with new_cohort=true."
        )


def check_free(folder: Path, config: Config, data: Data, names: Iterable[str] = USUAL) -> list[str] | None:
    """Refuse to overwrite the run's input, a file that no run wrote, or the results of a cohort that `data` do not
    continue. Returns the files of the earlier run, or None if its record is too damaged to tell.
    """
    if any(path.exists() and not path.is_dir() for path in (folder, *folder.parents)):
        raise InputError(f"The output {folder} is a file, or lies in one. Give `output` a folder.")
    try:
        earlier = Record.read(folder) if (folder / RECORD).exists() else None
        files = earlier.files if earlier else []
    except Damaged:
        earlier, files = None, None
    for name in {*names, *(files or [])}:
        path = folder / name
        if path.exists() and ((files is not None and name not in files) or _is_one_of(path, config.data.files)):
            raise InputError(f"This run would overwrite {path}. Move that file, or give another `output`.")
    if earlier:
        check_cohort(folder, earlier, config, data)
    return files


def publish(results: Results, data: Data, folder: Path) -> None:
    record = results.record
    cohorts.remember(data, record.fingerprint)
    with home.lock(f"output-{digest(str(folder.resolve()))[:4]}"):
        is_new = not folder.exists()
        staging = folder.with_name(f".{folder.name}.partial") if is_new else folder / ".partial"
        shutil.rmtree(staging, ignore_errors=True)  # what a killed run left
        (staging / "private").mkdir(0o700, parents=True)
        try:
            _write(results, staging / "private")
            _clear(folder, check_free(folder, record.config, data, record.files), record)
            usual, private = staging.stat().st_mode & 0o666, about_subjects(results)
            for name in record.files:
                (file := staging / "private" / name).chmod(OWNER_ONLY if name in private else usual)
                move_over(file, (staging if is_new else folder) / name, name in private)
            if is_new:
                (staging / "private").rmdir()
                staging.rename(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _is_one_of(path: Path, inputs: Iterable[str | Path]) -> bool:
    """By the file itself, whatever links or letter case lead to it."""
    return any(Path(each).exists() and path.samefile(each) for each in inputs)


def _clear(folder: Path, earlier: list[str] | None, record: Record) -> None:
    """Remove what only the earlier run wrote. If nobody knows what it wrote, keep all that would be overwritten."""
    if earlier is None:
        aside = Path(tempfile.mkdtemp(prefix="earlier-", dir=folder))
        for name in {*record.files, *USUAL}:
            if (folder / name).exists():
                (folder / name).rename(aside / name)
    for name in set(earlier or []).difference(record.files):
        (folder / Path(name).name).unlink(missing_ok=True)


def _write(results: Results, folder: Path) -> None:
    record = results.record
    results.model.save(folder / MODEL)
    (folder / "metrics.json").write_text(json.dumps(record.metrics, indent=2), encoding="utf-8")
    (folder / "config.yaml").write_text(to_yaml(AS_EXPERIMENT | record.config.model_dump()), encoding="utf-8")
    for name, table in (results.aggregates | results.individuals).items():
        write_csv(table, folder / f"{name}.csv")
    if results.report:
        (folder / REPORT).write_bytes(results.report.page)
    record.files = [*sorted(path.name for path in folder.iterdir()), RECORD]
    (folder / RECORD).write_text(record.model_dump_json(indent=2), encoding="utf-8")
