"""The commands that start a tracked flow."""

from argparse import SUPPRESS, Namespace
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ..config.schema import Config, Effect, Job, Recovery, Sweep, Trial, check
from ..orchestration import server
from ..runtime import home
from ..runtime.failures import missing_extra
from . import validation
from .arguments import MODEL, Commands, command, jobs, with_settings


def declare(commands: Commands) -> None:
    parser = command(commands, "run", run, "fit, evaluate, report and register a model")
    with_settings(parser, Config, "data=file data.path=visits.csv model=joint seed=1 name=study output=results")
    parser.add_argument("-m", "--multirun", action="store_true", help="the same as the command `sweep`")
    parser = command(commands, "sweep", sweep, "run many configurations, rank them and register the best")
    with_settings(parser, Config, "model=logistic,linear seed=0,1, or experiment=sources")
    parser.add_argument("-m", "--multirun", action="store_true", help=SUPPRESS)
    validation.declare(command(commands, "validate", validate, "score a model as it stands on other data", model=MODEL))
    parser = command(commands, "recovery", study, "simulate from a model and refit it", model=MODEL)
    with_settings(parser, Recovery, "study.n_subjects=50")
    parser = command(commands, "trial", study, "the power of a two-arm trial", model=MODEL)
    with_settings(parser, Trial, "study.slowing=0.25")
    parser = command(commands, "effect", effect, "how much a treatment slowed the disease in a trial")
    with_settings(parser, Effect, "data=trial.yaml study.arm=drug study.control=ddC name=trial")


def run(arguments: Namespace) -> None:
    if arguments.multirun:
        sweep(arguments)
    else:
        [config] = jobs(arguments)
        _start("run.run", [config], config)


def sweep(arguments: Namespace) -> None:
    members = jobs(arguments, sweeping=True)
    if members[0].compute.scheduler and not find_spec("distributed"):
        raise missing_extra("compute.scheduler", "dask")
    _start("sweep.sweep", members, Sweep.of(members))


def validate(arguments: Namespace) -> None:
    job, model = validation.job_and_model(arguments)
    _start("validation.validate", [job], job, model)


def study(arguments: Namespace) -> None:
    [job] = jobs(arguments)
    _start(f"studies.{arguments.command}", [job], job, arguments.model)


def effect(arguments: Namespace) -> None:
    [job] = jobs(arguments)
    _start("effect.effect", [job], job)


def _start(flow: str, members: Sequence[Job], *parameters: Any) -> None:
    """Call the flow `module.function`. The checks and imports take place while Prefect's server is starting."""
    module, function = flow.split(".")
    with server.prefect_api():
        with home.importing():
            check(members)
            from ..experiment import head_start

            job = members[0]
            is_local = module != "sweep" and not job.compute.scheduler  # a sweep's members have their own processes
            if is_local:
                head_start.fork(job)
            from ..orchestration import engine
            from ..tracking import store

            if is_local and isinstance(job, Config):
                head_start.take(job)  # by now the server has left its core free
            call = getattr(import_module(f"...{module}", __name__), function)
            if not store.own_store():
                with store.reaching():
                    store.client()
        with engine.connected():
            call(*parameters)
