"""What MLflow is told about a run. Nothing about one subject goes there unless `tracking.subjects` is set."""

import json
import shutil
import tempfile
import warnings
from importlib import metadata
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec

from .. import prediction
from ..config.schema import Config
from ..experiment.outputs import about_subjects
from ..experiment.record import MODEL, PACKAGES, RECORD, environment, settings_key
from ..experiment.results import Results
from .runs import Tracked

KEY, SETTINGS = "leaspy.key", "leaspy.settings"
CURVES = ("log_likelihood", "tau_mean", "tau_std", "xi_std")  # every trace is in traces.csv
CURVE_POINTS = 40

warnings.filterwarnings("ignore", ".*An input example was not provided")  # an example would be a patient


def track(config: Config, fingerprint: str, key: str, tags: dict[str, str], title: str) -> Tracked:
    settings = config.flat() | {"data.fingerprint": fingerprint}
    return Tracked(config.name, title, settings, tags | {KEY: key, SETTINGS: settings_key(config)})


def log_results(run: Tracked, results: Results, folder: Path) -> None:
    """Upload from the published `folder`, the model included."""
    record = results.record
    versions = record.environment | {package: metadata.version(package) for package in ("prefect", "mlflow")}
    run.log(
        {f"version.{name}": version for name, version in versions.items()},
        record.metrics | {"converged": float(record.converged)},
        {} if record.is_withheld else _curves(results.aggregates.get("traces", pd.DataFrame())),
    )
    if record.is_withheld:
        return
    with run.artifacts() as artifacts:
        for name in set(record.files) - (set() if record.config.tracking.subjects else about_subjects(results)):
            shutil.copy(folder / name, artifacts / name)
        (artifacts / "figures").mkdir()
        for name, image in results.report.figures.items() if results.report else ():
            (artifacts / "figures" / f"{name}.png").write_bytes(image)
        _save_pyfunc(folder, artifacts / "model")


def _curves(traces: pd.DataFrame) -> dict[str, dict]:
    thinned = traces.iloc[:: -1 - len(traces) // CURVE_POINTS]
    return {f"trace/{name}": thinned[name].dropna().to_dict() for name in thinned if str(name).startswith(CURVES)}


def _save_pyfunc(source: Path, target: Path) -> None:
    types = {float: "double", str: "string"}
    params = [ParamSpec(name, types[type(default)], default) for name, default in prediction.PARAMETERS.items()]
    with tempfile.TemporaryDirectory() as temporary:
        (data := Path(temporary) / "fit").mkdir()
        for name in (MODEL, RECORD):
            shutil.copyfile(source / name, data / name)
        mlflow.pyfunc.save_model(
            target,
            loader_module=prediction.__name__,
            data_path=data,
            signature=ModelSignature(params=ParamSchema(params)),  # our reader checks the input, and names rows
            pip_requirements=_requirements(),
        )


def _requirements() -> list[str]:
    """This project is named by where it was installed from, since a package index may not have it."""
    pins = [f"{package}=={environment()[package].partition('+')[0]}" for package in PACKAGES]
    if origin := json.loads(metadata.distribution(PACKAGES[0]).read_text("direct_url.json") or "{}"):
        source = origin.get("vcs_info")
        url = f"{source['vcs']}+{origin['url']}@{source['commit_id']}" if source else origin["url"]
        pins[0] = f"{PACKAGES[0]} @ {url}"
    return [*pins, f"mlflow=={mlflow.__version__}"]
