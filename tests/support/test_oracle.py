"""The oracle judges the product, so it is itself checked against worked examples."""

from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.support.model import conversion, event, identify, impression, refund
from tests.support.oracle import Oracle

HOUR, DAY = 3_600_000, 86_400_000
A, B = ("checkout", "A"), ("checkout", "B")


def oracle(ids=("unit_id", "anonymous_id"), **keys):
    return Oracle({"checkout": {"arms": ["A", "B"], "reward": "value"} | keys}, ids)


def counted(events, **keys):
    result = oracle(**keys).add(events).result()
    assert oracle(**keys).add(reversed(events)).result() == result
    return result


def test_a_login_joins_an_anonymous_impression_to_a_server_side_order():
    seen = impression(None, "B", 0, anonymous_id="phone")
    result = counted([seen, conversion("42", 20, 9.99), identify(42, "phone", 30)])
    assert result.arms == {B: (1, 1, 9.99)}
    assert result.outcomes == {"impression": 1, "conversion": 1}


def test_a_shared_device_belongs_to_its_first_user_and_merges_no_users():
    events = [
        impression(None, "A", 0, anonymous_id="tablet"),
        identify("ann", "tablet", 1),
        impression("bob", "B", 2, anonymous_id="tablet"),
        conversion(None, 3, 5, anonymous_id="tablet"),
        conversion("bob", 4, 7),
    ]
    assert counted(events).arms == {A: (1, 1, 5), B: (1, 1, 7)}


def test_links_are_followed_from_session_to_device_to_user():
    events = [
        impression(None, "B", 0, session="s"),
        event("page", None, 1, device="d", session="s"),
        impression("ann", "A", 2, device="d"),
    ]
    result = counted(events, ids=("unit_id", "device", "session"))
    assert (result.arms, result.switched) == ({B: (1, 0, 0)}, {"checkout": 1})


def test_a_placeholder_is_no_id():
    events = [impression("NULL", "A", 0, anonymous_id=device) for device in ("x", "y", "")]
    assert counted(events).arms == {A: (2, 0, 0)}


@pytest.mark.parametrize(("login", "trials"), [(37 * DAY - 1, 1), (37 * DAY, 2)])
def test_a_link_reaches_back_less_than_remember_and_seven_days(login, trials):
    events = [
        impression(None, "A", 0, anonymous_id="phone"),
        impression("ann", "A", DAY),
        identify("ann", "phone", login),
    ]
    assert counted(events).arms == {A: (trials, 0, 0)}


def test_a_return_renews_the_window_and_one_after_remember_starts_a_trial():
    events = [
        impression("ann", "A", 0),
        conversion("ann", DAY + 1, 1),
        impression("ann", "B", 25 * HOUR),
        conversion("ann", 25 * HOUR + DAY, 2),
        conversion("ann", 25 * HOUR + 30 * DAY - 5000, 4),
        impression("ann", "B", 25 * HOUR + 30 * DAY),
        conversion("bob", 0, 8),
    ]
    result = counted(events)
    assert result.arms == {A: (1, 1, 2), B: (1, 1, 4)}
    assert result.outcomes == Counter(impression=2, conversion=2, repeat=1, late=1, unmatched=1)


def test_a_resend_has_the_same_event_id_or_time_and_value_or_value_without_a_time():
    untimed = conversion("ann", value=100)
    events = [
        impression("ann", "A", 0),
        conversion("ann", 1, 1, event_id=7),
        conversion("ann", 2, 2, event_id="7"),
        *[conversion("ann", at, 100) for at in (3, 3, 4)],
        untimed,
    ]
    result = oracle().add(events, arrived_ms=3).add([untimed], arrived_ms=9).result()
    assert result.arms == {A: (1, 1, 301)}
    assert result.outcomes == {"impression": 1, "conversion": 4, "repeat": 3}


@pytest.mark.parametrize(
    ("keys", "reward"),
    [
        ({"reward": "binary"}, 1),
        ({"reward": "count"}, 2),
        ({"reward": "value"}, 0.15),
        ({"reward": "value", "cap": 0.12}, 0.12),
        ({"reward": "first_value"}, 0),
    ],
)
def test_a_refund_stops_at_zero_and_comes_before_the_cap(keys, reward):
    orders = [conversion("ann", 1, 0.1), conversion("ann", 2, 0.2)]
    events = [impression("ann", "A", 0), *orders, refund("ann", 29 * DAY, -0.15)]
    assert counted(events, **keys).arms == {A: (1, 1, reward)}


def test_a_metric_has_its_own_window_and_an_event_takes_its_best_outcome():
    metrics = {"orders": {"goal": "Order", "reward": "count", "window": "2d"}}
    orders = [event("Order", "ann", at, value=5) for at in (DAY, 2 * DAY, 3 * DAY)]
    result = counted([impression("ann", "A", 0), *orders], goal="Order", metrics=metrics)
    assert result.arms == {A: (1, 1, 5)}
    assert result.metrics == {("checkout", "orders", "A"): (1, 2)}
    assert result.outcomes == {"impression": 1, "conversion": 2, "late": 1}


def test_impressions_before_the_start_are_ignored_and_links_are_not():
    events = [
        impression("ann", "A", DAY - 1, anonymous_id="phone"),
        impression(None, "B", DAY, anonymous_id="phone"),
        conversion("ann", DAY - 5000, 1),
        conversion("ann", DAY - 5001, 2),
    ]
    result = counted(events, starts=datetime(1970, 1, 2, tzinfo=UTC))
    assert result.arms == {B: (1, 1, 1)}
    assert result.outcomes == {"impression": 1, "conversion": 1}
