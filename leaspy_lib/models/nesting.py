"""Whether one model is a special case of another, from the declarations of their parameters."""

import numpy as np

from leaspy_lib.models.blueprint import Blueprint
from leaspy_lib.parts.parameter import CLUSTER, SOURCE, Axis, Parameter

Entry = tuple[str, str, str]  # a parameter's name, row and column


def nesting(smaller: Blueprint, larger: Blueprint) -> set[str] | None:
    """Where the smaller model lies along each parameter that it lacks, as in `Parameter.absent`; None if it is no
    special case."""
    laws = all(law == larger.laws[name] or law in larger.noise[name].contains for name, law in smaller.laws.items())
    same_course = type(smaller.curve) is type(larger.curve) and smaller.hazard_time == larger.hazard_time
    if not (laws and same_course and smaller.structure.n_parameters < larger.structure.n_parameters):
        return None
    few, many = (_free_entries(each) for each in (smaller, larger))
    if not few.keys() <= many.keys():
        return None
    # Entries that the larger model ties must be tied in the smaller one.
    if len({(many[entry], tie) for entry, tie in few.items()}) > len({many[entry] for entry in few}):
        return None
    grown = {
        kind
        for kind, more in (
            (SOURCE, larger.n_sources > smaller.n_sources),
            (CLUSTER, larger.n_clusters > smaller.n_clusters),
        )
        if more
    }
    added = (larger.structure.parameters[name] for name, _, _ in many.keys() - few.keys())
    places = {"open" if {each.rows.kind, each.columns.kind} & grown else each.absent for each in added}
    return None if "nowhere" in places else set(places)


def _free_entries(blueprint: Blueprint) -> dict[Entry, tuple[str, int]]:
    """Each with a mark that tied entries share."""
    return {
        (each.name, _label(each.rows, row), _label(each.columns, column)): (each.name, int(numbers[row, column]))
        for each, numbers in map(_numbered, blueprint.structure.parameters.values())
        for row, column in np.argwhere(numbers)
    }


def _numbered(parameter: Parameter) -> tuple[Parameter, np.ndarray]:
    return parameter, parameter.numbering()


def _label(axis: Axis, position: int) -> str:
    return str(position) if axis.kind == CLUSTER else axis.labels[position]
