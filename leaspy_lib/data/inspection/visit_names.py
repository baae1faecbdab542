"""Names of visits, such as bl, m06, Week 12 or v2, alone or as part of a column's name."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from leaspy_lib.data.timeline import UNITS_PER_YEAR

UNITS = {"d(ays?)?": "days", "w(ks?|eeks?)?": "weeks", "m(os?|ths?|onths?)?": "months", "y(rs?|ears?)?": "years"}
GAP, NUMBER = r"[ _.-]*", r"\d+(?:\.\d\d?(?!\d))?"
UNIT = "|".join(UNITS).replace("(", "(?:")
VISIT = (
    rf"(?P<start>baseline|base|bl|pre)|(?P<unit>{UNIT}){GAP}(?P<time>{NUMBER})"
    rf"|(?P<amount>{NUMBER}){GAP}(?P<suffix>{UNIT})"
    rf"|(?:visit|wave|time|follow.?up|fu|v|t)?{GAP}(?P<rank>\d+)|(?P<end>post)"
)


class Visit(NamedTuple):
    time: float
    unit: str | None  # None for the number of a visit, and for the baseline


def visit_named(text: str) -> Visit | None:
    found = re.fullmatch(VISIT, re.sub(r"_arm_\d+$| \(arm .*\)$", "", text.lower()).strip(" _.-()"))
    if not found:
        return None
    if spelled := found["unit"] or found["suffix"]:
        unit = next(unit for pattern, unit in UNITS.items() if re.fullmatch(pattern, spelled))
        return Visit(float(found["time"] or found["amount"]), unit)
    return Visit(float(found["rank"] or bool(found["end"])), None)


def on_one_scale(visits: dict[str, Visit]) -> tuple[dict[str, float], str | None]:
    """Times in the smallest unit that is named. Beside those, a bare number other than 0 has no time."""
    units = {visit.unit for visit in visits.values() if visit.unit}
    if not units:
        return {name: _tidy(visit.time) for name, visit in visits.items()}, None
    unit = max(units, key=UNITS_PER_YEAR.__getitem__)
    return {
        name: _tidy(visit.time * UNITS_PER_YEAR[unit] / UNITS_PER_YEAR[visit.unit or unit])
        for name, visit in visits.items()
        if visit.unit or not visit.time
    }, unit


def _tidy(time: float) -> float:
    return int(rounded) if (rounded := round(time, 3)) % 1 == 0 else rounded


def columns_by_visit(names: Iterable[str]) -> tuple[dict[str, dict[str, float]], str | None]:
    """The setting `wide` for the names that differ only in a visit at their end or start, and its unit."""
    names = list(names)
    readings = {name: list(_readings(name)) for name in names}
    members: dict[str, dict[str, Visit]] = defaultdict(dict)
    for name, found in readings.items():
        for stem, visit in found:
            members[stem].setdefault(name, visit)
    for stem in members.keys() & names:  # a column with no visit in its name holds the first
        if all(visit.time for visit in members[stem].values()):
            members[stem][stem] = Visit(0, None)
    chosen: dict[str, dict[str, Visit]] = {}
    taken: set[str] = set()
    for stem in sorted(members, key=lambda stem: (-len(members[stem]), len(stem))):
        visits = {name: visit for name, visit in members[stem].items() if name not in taken}
        if len(visits) == len({*visits.values()}) > 1 and (stem not in names or stem in visits):
            chosen[stem] = visits
            taken |= visits.keys()
    bare = {name: whole for name in names if (whole := visit_named(name))}
    if taken <= bare.keys() and len(bare) == len({*bare.values()}) > 1:  # Baseline, Week 12, …: one nameless outcome
        chosen = {"value": bare}
    times, unit = on_one_scale({name: visit for visits in chosen.values() for name, visit in visits.items()})
    ordered = sorted(chosen, key=lambda stem: min(map(names.index, chosen[stem])))
    return {
        stem: {name: times[name] for name in chosen[stem]} for stem in ordered if chosen[stem].keys() <= times.keys()
    }, unit


def _readings(name: str) -> Iterable[tuple[str, Visit]]:
    """Every way to cut a name into a stem and a visit. A cut inside a word leaves a number, as in mmse12 or mmseV2."""
    for cut in range(1, len(name)):
        left, right = name[:cut], name[cut:]
        at_a_mark = not (left[-1].isalnum() and right[0].isalnum())
        if at_a_mark or left[-1].isdigit() != right[0].isdigit() or (left[-1].islower() and right[0].isupper()):
            for stem, label in ((left, right), (right, left)):
                stem = stem.strip(" _.-(")
                if any(map(str.isalpha, stem)) and not visit_named(stem) and (visit := visit_named(label)):
                    yield stem, visit
