"""Other people's streams: the example files, transforms and paths."""

import json
import tomllib
from pathlib import Path

import pytest
from confluent_kafka import Message

from banditd.commands.sample import show_sample
from banditd.errors import UserError
from banditd.events.transform import Transform
from banditd_schemas.paths import parse_path
from tests.support.direct import T0, Direct, messages
from tests.support.model import conversion, event, impression
from tests.support.oracle import observed

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(redis_url, name):
    settings = tomllib.loads((EXAMPLES / f"{name}.toml").read_text())
    return Direct(redis_url, settings["experiments"], events=settings["events"])


def outcomes(direct, records):
    batch = direct.reader.read(messages(records) if isinstance(records, list) else [records])
    counted = {"impression": len(batch.rows.impressions), "conversion": len(batch.rows.conversions)}
    return {outcome: count for outcome, count in (counted | batch.uncounted).items() if count}


@pytest.mark.parametrize(
    "file",
    [
        *(f"{name}.jsonl" for name in ("segment-batch", "posthog", "ga4", "amplitude", "debezium")),
        "snowplow.txt",
    ],
)
def test_each_example_reads_its_own_events(redis_url, file):
    """In each, two people see the test and the second one keeps an order of 25.50."""
    direct = example(redis_url, Path(file).stem)
    status = direct.feed((EXAMPLES / file).read_bytes().splitlines()).status()
    assert status.events.rejected == 0
    arms = {arm: counts for (_, arm), counts in observed(status).arms.items()}
    assert arms == {"control": (1, 0, 0), "test": (1, 1, 25.5)}


def test_segment_s_example_follows_a_login_a_total_and_a_refund(redis_url):
    properties = {"experimentId": "upsell", "variationId": "bundle"}
    records = [
        {"event": "Experiment Viewed", "anonymousId": "d", "properties": properties},
        {"type": "identify", "anonymousId": "d", "userId": "u"},
        {"event": "Order Completed", "userId": "u", "properties": {"total": 30}},
        {"event": "Order Refunded", "userId": "u", "properties": {"total": 4.5}},
    ]
    status = example(redis_url, "segment").feed(records).status()
    assert observed(status).arms == {("upsell", "bundle"): (1, 1, 25.5)}


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"batch": 5}, "transform_failed"),
        ({"batch": ["text"]}, "transform_failed"),
        (b'{"batch": [', "malformed"),
        (b"\xff", "malformed"),
        ({"batch": [{}] * 5001}, "too_large"),
    ],
)
def test_a_record_that_fails_the_transform_is_rejected_alone(redis_url, bad, reason):
    direct = Direct(redis_url, events={"transform": ".batch[]"})
    records = [{"batch": [impression(1), impression(2)]}, bad, None, {"batch": []}]
    records.append({"batch": [impression(3, "Z"), impression(4), impression(5, "Z")]})
    assert outcomes(direct, records) == {"impression": 3, reason: 1, "ignored": 2, "unknown_arm": 2}
    assert sorted(direct.reader.read(messages(records)).faults) == [1, 4]


def test_a_transform_sees_no_secret_and_no_other_record(monkeypatch):
    monkeypatch.setenv("PASSWORD", "secret")
    prying = Transform("[$ENV.PASSWORD, env.PASSWORD] # a comment")
    assert prying.events([b"{}"], {}) == [["[null,null]"]]
    assert Transform("., halt").events([b"1", b"2"], {}) == [["1"], ["2"]]


def test_a_transform_that_does_not_compile_is_refused_with_its_place():
    with pytest.raises(UserError, match=r"events.transform: .*nosuch/0 is not defined.*line 2"):
        Transform(".a\n| nosuch")


def test_paths_name_keys_with_dots_and_items_of_lists(redis_url):
    paths = {"experiment": 'tests[0]."test.id"', "arm": "tests.0.arm", "unit_id": "ids[-1][0]"}
    direct = Direct(redis_url, events=paths | {"value": "tests"})
    whole = {"type": "impression", "tests": [{"test.id": "checkout", "arm": "B"}], "ids": [[], [7]]}
    keyed = whole | {"tests": {"0": whole["tests"][0]}}
    found = outcomes(direct, [whole, keyed, whole | {"tests": []}, whole | {"ids": "7"}])
    assert found == {"impression": 2, "missing_experiment": 1, "bad_unit_id": 1}


@pytest.mark.parametrize("path", ["a.", ".a", "a..b", 'a."b', "a" + ".b" * 16])
def test_a_path_that_is_unclear_is_refused(path):
    with pytest.raises(ValueError, match="a path is"):
        parse_path(path)


def test_people_who_are_not_enrolled_are_ignored_unless_an_arm_has_that_name(redis_url):
    direct = Direct(
        redis_url, {"checkout": {"arms": ["A", "B"]}, "flag": {"arms": ["true", "false"]}}
    )
    arms = [False, None, "Disabled", "holdout-12"]
    assert outcomes(direct, [impression(1) | {"arm": arm} for arm in arms]) == {"ignored": 4}
    assert outcomes(direct, [impression(1, False, experiment="flag")]) == {"impression": 1}
    assert outcomes(direct, [impression(1, None), impression(1, [])]) == {"missing_arm": 2}


def test_a_no_break_space_in_a_name_is_a_space(redis_url):
    direct = Direct(redis_url, {"checkout": {"arms": ["A", "B\u00a02"], "goal": "Order\u00a0Paid"}})
    records = [impression(1, "B 2"), event("Order Paid", 1), event("Order\u202fPaid", 2)]
    assert outcomes(direct, records) == {"impression": 1, "conversion": 2}


@pytest.mark.parametrize(
    "unit_id", [["subject", "header:ce_subject"], ["header:ce_subject", "subject"]]
)
def test_a_cloud_event_in_binary_mode_goes_by_its_headers(redis_url, unit_id):
    mapping = {"type": ["header:ce_type", "type"], "unit_id": unit_id}
    direct = Direct(redis_url, {"checkout": {"arms": ["A", "B"], "goal": "paid"}}, events=mapping)

    def binary(kind, data):
        headers = [("ce_type", kind.encode()), ("ce_subject", b"u-1")]
        return Message(value=data, headers=headers, timestamp=(1, T0))

    data = json.dumps({"experiment": "checkout", "arm": "A", "subject": "Your order"}).encode()
    rows = direct.reader.read([binary("impression", data), binary("paid", None)]).rows
    assert (rows.impressions.id.tolist(), len(rows.links)) == (rows.conversions.id.tolist(), 0)
    assert outcomes(direct, binary("paid", b"")) == {"conversion": 1}
    assert outcomes(direct, binary("photo", b"\x89PNG")) == {"ignored": 1}
    assert outcomes(direct, binary("impression", b"<xml/>")) == {"malformed": 1}


def sampled(direct, records, capsys):
    show_sample(direct.config, direct.catalog.live, messages(records))
    return " ".join(capsys.readouterr().out.split())


def test_check_sums_up_and_says_how_many_conversions_find_an_impression(redis_url, capsys):
    records = [*map(impression, range(300)), *map(conversion, range(290, 330)), b"?"]
    text = sampled(Direct(redis_url), records, capsys)
    assert "341 events in 341 recent records: 300 impression, 40 conversion, 1 rejected" in text
    assert "25% of conversions (10 of 40) find an impression" in text


@pytest.mark.parametrize(("inner", "what"), [('{"id": "checkout"}', "a string"), ([{}], "a list")])
def test_check_names_what_a_path_runs_into_and_fails_if_all_is_rejected(
    redis_url, capsys, inner, what
):
    direct = Direct(redis_url, events={"experiment": "test.id"})
    with pytest.raises(UserError, match="every event in the sample is rejected"):
        sampled(direct, [impression(1, test=inner)], capsys)
    text = " ".join(capsys.readouterr().out.split())
    assert f"the path test.id runs into {what} at test" in text
    assert "names no experiment" not in text
