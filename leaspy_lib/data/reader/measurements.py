"""The outcomes' values, and which of them lie beyond a detection limit."""

import numpy as np

from leaspy_lib.data.names import BEYOND, key
from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.roles import Roles

# A bare 1 is not among these: some tables mean "below" by it, and others "above".
USUAL_FLAGS = {
    **dict.fromkeys(["<", "<=", "≤", "below", "left", "blq", "bql", "bloq", "lloq", "<lloq", "<lod"], -1),
    **dict.fromkeys(["0", "=", "no", "n", "none", "false"], 0),
    **dict.fromkeys([">", ">=", "≥", "above", "right", "alq", "aloq", "uloq", ">uloq"], 1),
}


def read_measurements(roles: Roles, visits: Reader) -> tuple[np.ndarray, np.ndarray | None]:
    """Values by outcome and row, and likewise the signs of `Data.beyond` if there are any."""
    values = np.full((len(roles.outcomes), len(visits.table.rows)), np.inf)
    beyond, flags = np.zeros(values.shape, np.int8), dict[str, np.ndarray]()
    remedy = "" if visits.layout.outcomes else " If it is no outcome, list it in `covariates`, or set `outcomes`."
    for column, signs, (label, (places, outcome)) in zip(values, beyond, roles.outcomes.items(), strict=True):
        for _, name in places:
            column[:], written = visits.bounded_numbers(name, remedy)
            if written is not None:
                signs[:] = written * np.isfinite(column)
            if outcome.declared:
                visits.report(
                    name,
                    outcome.excludes(column) & np.isfinite(column),
                    f"outside the declared range, {outcome.limits[0]:g} to {outcome.limits[1]:g}. Correct it, "
                    "list the code for a missing value in `missing`, or widen `best` and `worst` and fit again.",
                )
                np.clip(column, *outcome.limits, out=column, where=np.isfinite(column))
        for _, name in roles.limit_flags.get(label, ()):
            flagged = flags[name] if name in flags else flags.setdefault(name, _signs(visits, name))
            np.copyto(signs, flagged, where=(flagged != 0) & np.isfinite(column))
    for name, flagged in flags.items():
        flagging = [name in (column for _, column in roles.limit_flags.get(label, ())) for label in roles.outcomes]
        visits.report(
            name,
            (flagged != 0) & np.isnan(values[flagging]).all(axis=0),
            "flags a value beyond a detection limit, but the value is empty. Write the limit in its place.",
        )
    return values, beyond if beyond.any() else None


def _signs(visits: Reader, name: str) -> np.ndarray:
    own = {"-1": -1, "0": 0, "1": 1} if key(name).endswith(key(BEYOND)) else {}
    signs = visits.coded(name, own or USUAL_FLAGS | (visits.layout.limit_labels or {}), "limit_labels")
    return np.where(np.isfinite(signs), signs, 0).astype(np.int8)
