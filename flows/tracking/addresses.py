"""A model from a file, a run's folder or the registry. A file needs no MLflow."""

from pathlib import Path

from leaspy_lib.errors import InputError

from ..prediction import Predictor


def predictor(address: str) -> Predictor:
    if not address.startswith("models:/"):
        if not (path := Path(address).expanduser()).exists():
            raise InputError(f"There is no model file {address}. A registered model is named as models:/NAME/VERSION.")
        return Predictor.load(path)
    from . import registry, store

    with store.reaching(), registry.fit_of(registry.find(address)) as folder:
        return Predictor.load(folder)
