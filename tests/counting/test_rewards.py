"""What a trial's orders and refunds add up to."""

import pytest

from tests.support.direct import DAY, HOUR, T0, Direct
from tests.support.model import conversion, impression, refund
from tests.support.oracle import observed

ORDERS = [conversion("u", T0 + 2, 100), conversion("u", T0 + 1, 10), conversion("u", T0 + 3, 10)]


def trial(redis_url, events, **keys):
    """Its conversions and reward. Each event comes in a record and a batch of its own."""
    direct = Direct(redis_url, {"checkout": {"arms": ["A", "B"], "reward": "value"} | keys})
    for number, event in enumerate([impression("u", at=T0), *events]):
        direct.feed([event], T0 + number * 1000)
    return observed(direct.status()).arms["checkout", "A"][1:]


@pytest.mark.parametrize(
    ("reward", "total"), [("binary", 1), ("value", 120), ("count", 3), ("first_value", 10)]
)
def test_repeat_orders_make_one_converted_trial_with_the_reward_asked_for(redis_url, reward, total):
    assert trial(redis_url, ORDERS, reward=reward) == (1, total)


@pytest.mark.parametrize(
    ("first", "second", "total"),
    [
        ((T0, 10, "e1"), (T0 + 1, 99, "e1"), 10),
        ((T0, 10, "e1"), (T0, 10, "e2"), 20),
        ((T0, 10, None), (T0, 10, None), 10),
        ((T0, 10, None), (T0 + 1, 10, None), 20),
        ((T0, 10, None), (T0, 11, None), 21),
        ((None, 10, None), (None, 10, None), 10),
        ((None, 10, None), (None, 11, None), 21),
    ],
)
def test_a_resend_is_known_by_its_id_or_else_by_time_and_value(redis_url, first, second, total):
    orders = [conversion("u", at, value, event_id=id_) for at, value, id_ in (first, second)]
    assert trial(redis_url, orders) == (1, total)


@pytest.mark.parametrize(("amount", "total"), [(30, 90), (-30, 90), (500, 0), (-500, 0)])
def test_a_refund_of_either_sign_subtracts_once_and_stops_at_zero(redis_url, amount, total):
    back = refund("u", T0 + 5 * DAY, amount)
    assert trial(redis_url, [back, *ORDERS, back]) == (1, total)


@pytest.mark.parametrize(("refunded", "total"), [(10, 100), (50, 70)])
def test_the_cap_limits_what_is_left_after_refunds(redis_url, refunded, total):
    assert trial(redis_url, [*ORDERS, refund("u", T0 + HOUR, refunded)], cap=100) == (1, total)


def test_a_refund_after_the_trial_has_ended_subtracts_nothing(redis_url):
    assert trial(redis_url, [*ORDERS, refund("u", T0 + 30 * DAY, 30)]) == (1, 120)
