"""What is cut from a cohort's future must not reach a prediction."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from leaspy_lib.data import Data
from leaspy_lib.errors import InputError

TIMES = st.integers(0, 12).map(float)
FATES = st.tuples(TIMES, st.integers(0, 2), TIMES)


def cohort(visits, fates):
    """Each subject's visit times, and its event time, cause and start of treatment."""
    rows = [(f"s{number}", time, time / 20) for number, times in enumerate(visits) for time in sorted(times)]
    data = Data.from_dataframe(pd.DataFrame(rows, columns=["ID", "TIME", "y"]))
    end, cause, start = map(np.array, zip(*fates, strict=True))
    columns = {"EVENT_TIME": end, "EVENT_BOOL": cause, "EVENT_AFTER": np.where(cause > 0, end - 2, np.nan)}
    return replace(data, events=pd.DataFrame(columns, data.ids), treatment_starts=start)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sets(TIMES, min_size=1), FATES), min_size=1, max_size=4), TIMES, st.integers(0, 2))
def test_two_futures_of_one_past_cannot_be_told_apart(subjects, now, cause):
    visits, fates = zip(*subjects, strict=True)
    other_visits = [{*(time for time in times if time <= now), 14.0} for times in visits]
    other_fates = [(*((end, code) if end <= now else (15.0, cause)), s if s <= now else 13.0) for end, code, s in fates]
    one, other = cohort([{*times, 13.0} for times in visits], fates), cohort(other_visits, other_fates)
    assert_frame_equal(one.as_of(now).to_dataframe(), other.as_of(now).to_dataframe())
    assert_frame_equal(*(each.keep_visits(each.times <= now).to_dataframe() for each in (one, other)))


def test_what_was_known_stays_and_lost_events_are_counted():
    data = cohort([{1.0, 2, 5}, {1.0, 2, 5}, {1.0, 2}], [(6.0, 1, 3.0), (1.5, 2, 2.0), (4.0, 1, 2.5)])
    cut, then = data.keep_visits(data.times < 3), data.as_of(3)
    assert cut.events[["EVENT_TIME", "EVENT_BOOL"]].to_numpy().tolist() == [[2, 0], [1.5, 2], [4, 1]]
    assert then.events[["EVENT_TIME", "EVENT_BOOL"]].to_numpy().tolist() == [[3, 0], [1.5, 2], [3, 0]]
    np.testing.assert_array_equal([cut.treatment_starts, then.treatment_starts], [[np.nan, 2, 2.5], [3, 2, 2.5]])
    assert [*cut.dropped.values(), *then.dropped.values()] == [1, 2]
    assert_frame_equal(data.keep_visits(data.times < 3, hindsight=True).events, data.events)
    with pytest.raises(InputError, match="one for each"):
        data.as_of([1, 2])


def test_an_empty_last_visit_does_not_cost_the_event():
    table = pd.DataFrame({"ID": "a", "TIME": [70, 71], "y": [0.2, None], "EVENT_TIME": 72, "EVENT_BOOL": 1})
    assert Data.from_dataframe(table).events.to_numpy().tolist() == [[72, 1]]
