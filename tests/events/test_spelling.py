"""A value is read alike whatever its neighbours are, though they decide which way it is read."""

import numpy as np
import pytest

from banditd.events.ids import id_hashes
from banditd.events.spelling import times_ms

HALF_PAST_ONE_MS = 1_799_069_400_000


@pytest.mark.parametrize("neighbours", [[], [None], ["2027-01-04T14:30:00.5+01:00"]])
@pytest.mark.parametrize(
    ("spelled", "later_ms"),
    [
        ("2027-01-04T13:30:00Z", 0),
        ("2027-01-04 13:30:00.25Z", 250),
        ("2027-01-04T13:30:00.999999999Z", 999),
        ("2027-01-04T08:30:00.999999999-05:00", 999),
        ("2027-01-04t13:30:00z", 0),
        ("20270104T133000Z", 0),
        (HALF_PAST_ONE_MS // 1000, 0),
    ],
)
def test_a_time_is_the_same_in_any_company(spelled, later_ms, neighbours):
    found = times_ms([spelled] * 1000 + neighbours, faults := {})
    assert set(found[:1000]) == {HALF_PAST_ONE_MS + later_ms}
    assert not faults


@pytest.mark.parametrize(
    "bad",
    [
        "2027-02-30T13:30:00Z",
        "2027-01-04 13.30",
        "2027-01-04T13.30Z",
        "2027-01-04T13:30:00Z\n2027-01-04T13:30:00Z",
    ],
)
def test_a_bad_or_ambiguous_time_is_refused_by_itself(bad):
    found = times_ms(["2027-01-04T13:30:00Z"] * 1000 + [bad], faults := {})
    assert {at: fault.reason for at, fault in faults.items()} == {1000: "bad_timestamp"}
    assert set(found[:1000]) == {HALF_PAST_ONE_MS}


@pytest.mark.parametrize("odd", [None, 0, "", "x" * 10_000, [], True, b"a"])
def test_an_id_is_the_same_in_any_company(odd):
    alone = id_hashes(["a", "0", "é"], {})
    assert np.array_equal(id_hashes(["a", 0, "é", odd], {})[:3], alone)
    assert np.array_equal(id_hashes([odd, "a", "0", "é"], {})[1:], alone)
    assert alone.all()
