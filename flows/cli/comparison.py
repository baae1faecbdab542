"""Looking back at recorded runs: side by side, and replayed."""

from pathlib import Path

import numpy as np
import pandas as pd

from leaspy_lib import load
from leaspy_lib.errors import InputError

from ..experiment import stages
from ..experiment.record import MODEL, Record, environment
from ..runtime import terminal
from ..runtime.failures import Failure
from ..tracking import registry, store


def run_id_of(address: str) -> str:
    """A run's ID, or that of the run behind a registered version."""
    return (
        registry.run_of(registry.find(address))
        if address.startswith("models:/")
        else store.get_run(address).info.run_id
    )


def compare(addresses: list[str]) -> None:
    runs = [store.get_run(run_id_of(address)) for address in addresses]
    names = [run.info.run_id[:8] for run in runs]
    settings = pd.DataFrame([run.data.params for run in runs], names).T.drop("output", errors="ignore").fillna("-")
    differing = settings[settings.nunique(axis="columns") > 1].sort_index()
    metrics = pd.DataFrame([run.data.metrics for run in runs], names).T.sort_index()
    about = pd.DataFrame([{"run": run.info.run_name, "status": run.info.status} for run in runs], names).T
    figures = metrics[~metrics.index.astype(str).str.startswith("trace/")].map("{:.6g}".format, na_action="ignore")
    with pd.option_context("display.max_colwidth", 40):
        terminal.table(pd.concat({"": about, "differs": differing, "metric": figures}), index=True)
    if "data.fingerprint" in differing.index:
        terminal.line("Note", "These runs have different data, so their metrics do not rank them.")
    elif differing.index.isin(["version.source", "evaluation.sample_size"]).any():
        terminal.line("Note", "These runs differ in code or sample, so their held-out scores may not rank them.")


def reproduce(address: str, data_path: Path | None) -> None:
    """Fit again from the record alone, and insist on the same parameters to the last bit."""
    with store.downloaded(run_id_of(address), registry.FIT) as folder:
        record, original = Record.read(folder), load(folder / MODEL)
    moved = {"data.path": str(data_path), "data.example": None} if data_path else {}
    config = record.config.changed(moved | {"compute.threads": record.threads})
    changes = [name for name, then in record.environment.items() if environment().get(name) != then]
    for name in changes:
        terminal.line("Differs", f"{name} was {record.environment[name]}, and is {environment().get(name)}")
    try:
        data = stages.ingest(config.data)
    except InputError as error:
        raise InputError(f"{error}\nIf the run's data have moved, give their place with --data.") from None
    if data.fingerprint() != record.fingerprint:
        raise Failure(
            f"The data differ. The run had {record.metrics['n_subjects']:,.0f} subjects and "
            f"{record.metrics['n_visits']:,.0f} visits, with the fingerprint {record.fingerprint[:12]}; now there are "
            f"{data.n_subjects:,} and {data.n_visits:,}, with {data.fingerprint()[:12]}. Give the original with --data."
        )
    stages.prepare(config.compute)
    model = stages.fit(data, config)
    then, now = original.parameters, model.parameters  # type: ignore[attr-defined]
    if different := sorted(
        name for name in then.keys() | now.keys() if not np.array_equal(then.get(name), now.get(name))
    ):
        cause = ", ".join(changes) or "none that was recorded; the processor or GPU may be another"
        raise Failure(f"These parameters differ: {', '.join(different)}. Changes since the run: {cause}.")
    terminal.line(
        "Reproduced",
        f"The data are the same, and all {sum(map(np.size, now.values()))} parameter values are identical.",
    )
