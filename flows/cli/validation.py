"""What `validate` and `schedule validate` share."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..config.schema import Validation
from .arguments import jobs, with_settings


def declare(parser: ArgumentParser) -> None:
    with_settings(parser, Validation, "data=other-cohort.yaml evaluation.boosting=true")


def job_and_model(arguments: Namespace) -> tuple[Validation, str]:
    """The job, by default named after its model, and an address that holds in any folder."""
    registered = re.match(r"models:/([\w .-]{0,80})", arguments.model)
    name = f"{registered[1]}-validation" if registered and registered[1] else "validation"
    arguments.overrides = [f"name={name}", *arguments.overrides]
    [job] = jobs(arguments)
    return job, arguments.model if registered else str(Path(arguments.model).expanduser().absolute())
