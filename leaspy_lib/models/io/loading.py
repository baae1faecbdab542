"""Opening a saved model. Files are plain JSON, so opening one runs no code."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from leaspy_lib.errors import InputError
from leaspy_lib.models.base import FORMAT, FORMAT_VERSION, build_model
from leaspy_lib.models.io import leaspy_import, migrations

LARGEST_FILE = 2**28


def load(path: str | Path) -> Any:
    """A model from `save`, or from Leaspy 1.5 or 2.x."""
    path = Path(path)
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise InputError(f"It is larger than {LARGEST_FILE // 2**20} MiB, which no model file is.")
        with np.errstate(all="ignore"):
            return _model(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"Cannot open the model file {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"Cannot open the model file {path}. {error}") from None
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else "it is damaged, or is not a model's JSON"
        raise InputError(f"Cannot open the model file {path}: {cause}. Save the model again.") from error


def _model(document: dict[str, Any]) -> Any:
    if "leaspy_version" in document:
        return leaspy_import.read(document)
    if document.get("format") != FORMAT:
        raise InputError("It was saved by neither leaspy-flow nor Leaspy.")
    if document["version"] > FORMAT_VERSION:
        raise InputError(
            f"Its format version, {document['version']}, is newer than this release reads. Upgrade leaspy-flow."
        )
    document = migrations.upgraded(document)
    return build_model(document["kind"], **document["settings"]).restore(document)
