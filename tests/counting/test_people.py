"""Who is one person."""

import tomllib
from itertools import permutations
from pathlib import Path

import pytest

from tests.support.direct import T0, Direct
from tests.support.model import conversion, identify, impression
from tests.support.oracle import observed

SEGMENT = tomllib.loads((Path(__file__).parents[2] / "examples/segment.toml").read_text())


def track(name, minute, ids, **properties):
    at = T0 + minute * 60_000
    return {"type": "track", "event": name, "timestamp": at, "properties": properties} | ids


@pytest.mark.parametrize("login_minute", [0, 2, 4], ids=["before", "between", "after"])
def test_segment_s_identify_joins_an_anonymous_impression_to_a_server_s_order(
    redis_url, login_minute
):
    browser, server = {"userId": None, "anonymousId": "a-1"}, {"userId": "42"}
    events = [
        track("Experiment Viewed", 1, browser, experiment_id="upsell", variation_id="bundle"),
        {"type": "identify", "timestamp": T0 + login_minute * 60_000} | browser | server,
        track("Order Completed", 3, server, revenue=59.5),
    ]
    for arrivals in permutations(events):
        direct = Direct(redis_url, SEGMENT["experiments"], events=SEGMENT["events"])
        for event in arrivals:
            direct.feed([event], T0 + 300_000)
        status = direct.status()
        assert observed(status).arms == {("upsell", "bundle"): (1, 1, 59.5)}
        assert (status.events.link, status.events.waiting) == (1, 0)


def test_a_shared_device_belongs_to_its_first_user_and_merges_nobody(redis_url):
    direct = Direct(redis_url)
    direct.feed([identify("second", "tablet", T0 + 3), conversion("second", T0 + 5)])
    direct.feed([impression(None, "A", T0, anonymous_id="tablet")])
    direct.feed([identify("first", "tablet", T0 + 1)])
    assert observed(direct.status()).arms == {("checkout", "A"): (1, 0, 0)}
    direct.feed([impression("first", "C", T0 + 2)])
    direct.feed([impression("second", "B", T0 + 4, anonymous_id="tablet")])
    counted = observed(direct.status())
    assert counted.arms == {("checkout", "A"): (1, 0, 0), ("checkout", "B"): (1, 1, 1)}
    assert counted.switched == {"checkout": 1}


@pytest.mark.parametrize(
    "placeholder",
    ["undefined", "NULL", "None", "NaN", "aNoNyMoUs", "00000000-0000-0000-0000-000000000000"],
)
def test_a_placeholder_is_no_id_in_either_position(redis_url, placeholder):
    events = [
        *(impression(placeholder, "A", anonymous_id=f"a{i}") for i in range(3)),
        *(impression(f"u{i}", "B", anonymous_id=placeholder) for i in range(3)),
        conversion(placeholder, anonymous_id="a1"),
        conversion(None, anonymous_id=placeholder),
    ]
    status = Direct(redis_url).feed(events).status()
    assert observed(status).arms == {("checkout", "A"): (3, 1, 1), ("checkout", "B"): (3, 0, 0)}
    assert status.rejected_by_reason["bad_unit_id"] == 1
