"""The search: BIC says which parts the cohort supports, and predictions decide among the models that it leaves."""

from collections.abc import Iterator
from typing import NamedTuple

from leaspy_lib.models.auto.attempts import Attempts
from leaspy_lib.models.auto.candidates import Candidate
from leaspy_lib.models.auto.choice import ranked
from leaspy_lib.models.auto.courses import Courses
from leaspy_lib.models.auto.hazards import Hazards, count_causes


class Standing(NamedTuple):
    """A finalist, and the contest that placed it: there it is `entered`, perhaps still without its hazard."""

    finalist: Candidate
    entered: Candidate
    contest: list[Candidate]


def search(attempts: Attempts) -> Iterator[Standing]:
    """The finalists, best first. Hazards are dear, so only those who are asked for get one."""
    courses = Courses(attempts)
    contest = ranked(courses.finalists())
    if attempts.data.events is None or not count_causes(attempts.data, attempts.given):
        yield from (Standing(each, each, contest) for each in contest)
        return
    hazards, waiting = Hazards(attempts, courses.simple_clock), contest
    while waiting:
        # A clock gains more from a hazard than a trend does, so the best one may yet overtake a leading trend.
        leading = dict.fromkeys([waiting[0], *[each for each in waiting if each.tells_time][:1]])
        waiting = [each for each in waiting if each not in leading]
        origins = {joint: each for each in leading for joint in hazards.joints(each)}
        for joint in (final := ranked([*origins])):
            yield Standing(joint, joint, final) if len(final) > 1 else Standing(joint, origins[joint], contest)
