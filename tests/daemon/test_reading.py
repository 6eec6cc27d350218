"""Events as people really write them."""

import json
import tomllib
from pathlib import Path

import pytest
from confluent_kafka import Message

from tests.support.direct import T0, Direct, messages
from tests.support.model import conversion, impression
from tests.support.oracle import observed

EXAMPLES = Path(__file__).parents[2] / "examples"
VALUED = {"checkout": {"arms": ["A", "Ünï", "1"], "reward": "value"}}


def example(redis_url, name):
    settings = tomllib.loads((EXAMPLES / f"{name}.toml").read_text())
    lines = (EXAMPLES / f"{name}.jsonl").read_bytes().splitlines()
    return Direct(redis_url, settings["experiments"], events=settings["events"]), lines


def read(direct, records):
    batch = direct.reader.read(records)
    assert not batch.faults
    tables = batch.rows.tables
    assert sum(map(len, tables)) >= len(records) - batch.uncounted["ignored"] > 0
    # An id is the same whichever of the paths it came by, so its rank is left out.
    return [getattr(t, name).tobytes() for t in tables for name in t.dtypes() if name != "rank"]


@pytest.fixture(scope="module")
def valued(redis_url):
    return Direct(redis_url, VALUED)


@pytest.mark.parametrize(
    "time",
    [
        1767225600.123,
        1767225600123456,
        1767225600123456789,
        "1767225600.123",
        " 1767225600123",
        "2026-01-01T00:00:00.123Z",
        "2026-01-01t00:00:00.123456789z",
        "2026-01-01T05:30:00.123+05:30",
        "2025-12-31T16:00:00.123-0800",
        "2026-01-01 00:00:00.123",
        "2026-01-01 00:00:00.123 UTC",
        None,
    ],
)
def test_any_ordinary_spelling_of_a_time_is_that_time(valued, time):
    event = impression("u") | {"timestamp": time}
    rows = valued.reader.read(messages([event], at=T0 + 123)).rows
    assert rows.impressions.time_ms.tolist() == [T0 + 123]


@pytest.mark.parametrize(
    ("clean", "written"),
    [
        (impression("42"), impression(42)),
        (impression("42"), impression(42.0)),
        (impression("u", "Ünï"), impression("u", " üNÏ ")),
        (impression("u", "Ünï"), impression("u", "U\u0308ni\u0308")),
        (impression("u", "1"), impression("u", 1)),
        (impression("u"), impression("u") | {"value": None, "extra": {"a": [1]}}),
        (conversion("u", value=12.5), conversion("u", value="12.50")),
        (impression("用户"), json.dumps(impression("用户"), ensure_ascii=False, indent=2).encode()),
        (impression("u"), json.dumps(impression("u")).encode("utf-8-sig")),
        (impression("u"), b"\0\0\0\0\x07" + json.dumps(impression("u")).encode()),
    ],
)
def test_other_spellings_give_the_same_event(valued, clean, written):
    assert read(valued, messages([clean, written])) == read(valued, messages([clean, clean]))


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (b"", "malformed"),
        (b"[]", "malformed"),
        ({}, "missing_type"),
        (impression("u", experiment=None), "missing_experiment"),
        (impression("u", None), "missing_arm"),
        (impression("u", True), "unknown_arm"),
        (impression(True), "bad_unit_id"),
        (impression("u", at="01/02/2026"), "bad_timestamp"),
        (impression("u", at="9999-01-01T00:00:00Z"), "bad_timestamp"),
        (conversion("u"), "bad_value"),
        (conversion("u", value="1,5"), "bad_value"),
        (conversion("u", value="NaN"), "bad_value"),
        (conversion("u", value=1e300), "bad_value"),
    ],
)
def test_what_cannot_be_read_is_rejected_with_its_reason(redis_url, event, reason):
    status = Direct(redis_url, VALUED).feed([impression("u", "1"), event]).status()
    assert {r: n for r, n in status.rejected_by_reason.items() if n} == {reason: 1}
    assert observed(status).arms == {("checkout", "1"): (1, 0, 0)}


def test_others_events_and_tombstones_are_ignored(redis_url):
    others = [{"type": "click"}, impression("u", experiment="theirs"), None]
    events = Direct(redis_url).feed(others).status().events
    assert (events.ignored, events.rejected, events.impression) == (3, 0, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_segment_s_purchase_is_credited_to_every_experiment_with_that_goal(redis_url, order):
    direct, lines = example(redis_url, "segment")
    status = direct.feed(lines[::order]).status()
    assert observed(status).arms == {
        ("checkout", "control"): (1, 0, 0),
        ("checkout", "one-page"): (1, 1, 1),
        ("upsell", "bundle"): (1, 1, 59.5),
    }
    assert (status.events.ignored, status.events.rejected) == (2, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_a_purchase_before_the_impression_neither_counts_nor_hides_a_later_one(redis_url, order):
    direct, lines = example(redis_url, "segment")
    early = lines[-1].replace(b"10:05", b"09:05").replace(b"59.5", b"1000")
    early = json.loads(early) | {"messageId": "another"}
    assert observed(direct.feed([early, *lines][::order]).status()).arms["upsell", "bundle"] == (
        1,
        1,
        59.5,
    )


def test_a_purchase_with_no_value_still_counts_where_none_is_needed(redis_url):
    direct, lines = example(redis_url, "segment")
    status = direct.feed([*lines[:-1], lines[-1].replace(b"59.5", b"null")]).status()
    arms = observed(status).arms
    assert (arms["checkout", "one-page"][1], arms["upsell", "bundle"][1]) == (1, 0)
    assert status.rejected_by_reason["bad_value"] == 1


def test_cloudevents_read_the_same_in_both_modes(redis_url):
    direct, lines = example(redis_url, "cloudevents")
    binary = [
        Message(
            value=json.dumps(event.pop("data")).encode(),
            headers=[(f"ce_{key}", value.encode()) for key, value in event.items()],
        )
        for event in map(json.loads, lines)
    ]
    assert read(direct, binary) == read(direct, messages(lines))
    assert observed(direct.feed(lines).status()).arms == {("checkout", "one-page"): (1, 1, 20.25)}
