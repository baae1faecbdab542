"""Leaspy's side of the benchmarks. It runs in Leaspy's own environment: one job as JSON in, one answer as JSON out."""

import json
import sys
import time
import warnings
from contextlib import redirect_stdout
from typing import Any

import pandas as pd
import torch
from leaspy.io.data import Data
from leaspy.models import BaseModel, model_factory


def read(path: str, joint: bool, **options: Any) -> Data:
    frame = pd.read_csv(path, dtype={"ID": str}).set_index(["ID", "TIME"])
    return Data.from_dataframe(frame, "joint" if joint else "visit", factory_kws=options)


def fit(cohort: str, kind: str, settings: dict[str, Any], n_iter: int, output: str) -> float:
    data = read(cohort, kind == "joint", **{name: settings[name] for name in settings.keys() & {"nb_events"}})
    noise = "gaussian-diagonal" if data.dimension > 1 else "gaussian-scalar"
    model = model_factory(kind, dimension=data.dimension, obs_models=noise, **settings)
    began = time.process_time()
    model.fit(data, "mcmc_saem", n_iter=n_iter, seed=0, progress_bar=False)
    seconds = time.process_time() - began
    model.save(output)
    return seconds


def personalize(cohort: str, model: str, output: str) -> float:
    data, loaded = read(cohort, False), BaseModel.load(model)
    began = time.process_time()
    effects = loaded.personalize(data, "scipy_minimize", seed=0, progress_bar=False)
    seconds = time.process_time() - began
    effects.to_dataframe().to_csv(output)
    return seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    job = json.loads(sys.argv[1])
    with redirect_stdout(sys.stderr):
        answer = {"fit": fit, "personalize": personalize}[job.pop("task")](**job)
    print(answer)
