"""A model from a file, a run's folder or the registry. A file needs no MLflow."""

from pathlib import Path

from .prediction import Predictor


def predictor(address: str) -> Predictor:
    if not address.startswith("models:/"):
        return Predictor.load(Path(address).expanduser())
    from . import registry, tracking

    with tracking.reaching(), registry.fit_of(registry.find(address)) as folder:
        return Predictor.load(folder)
