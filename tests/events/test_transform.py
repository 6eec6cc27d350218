"""Records that share one run of jq come out as if each had been alone."""

import random

import pytest

from banditd.events.transform import Transform

PROGRAM = """
if . == "halt" then 1, halt
elif . == "fail" then 1, error("no")
elif . == "endless" then repeat(null)
elif . == "many" then range(3000)
elif type == "array" then .[]
else . end
"""
RECORDS = [
    *(None, b"", b"halt", b"fail", b"endless", b"many", b"7", b"null", b"[]", b"[null, 1.0]"),
    *(b'{\n"id": 9007199254740993\n}', b'{"id":', b"[1,", b'"open', b"1 2", b"\xff"),
    *(b'["\\ud800"]', b'["\\ud800\\u0041"]', b"[" * 300 + b"]" * 300, b"[" * 20_000),
]


def alone(transform, record):
    (events,) = transform.events([record], faults := {})
    return events, (faults[0].reason, faults[0].detail) if faults else None


@pytest.mark.parametrize("seed", range(3))
def test_no_record_changes_the_events_or_the_faults_of_its_neighbours(seed):
    transform, rng = Transform(PROGRAM), random.Random(seed)
    records = RECORDS * 2 + [b"%d" % number for number in range(200 * seed)]
    rng.shuffle(records)
    made = transform.events(records, faults := {})
    causes = {position: (fault.reason, fault.detail) for position, fault in faults.items()}
    found = [(events, causes.get(position)) for position, events in enumerate(made)]
    assert found == [alone(transform, record) for record in records]


def test_the_limits_apply_to_each_record_and_a_failure_leaves_no_events():
    made = Transform(PROGRAM).events([b"many", b"many", b"fail", b"endless", b"halt"], faults := {})
    assert list(map(len, made)) == [3000, 3000, 0, 0, 1]
    assert {at: f.reason for at, f in faults.items()} == {2: "transform_failed", 3: "too_large"}
