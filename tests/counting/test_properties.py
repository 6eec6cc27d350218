"""Months of untidy traffic, against the oracle. Snapshots and new owners come at random points."""

import os
import random
from datetime import UTC, datetime
from itertools import groupby

import msgspec
import pytest
from msgspec.structs import replace

from banditd.counting import people
from banditd.join import snapshots
from banditd_schemas.limits import MAX_LATENESS_MS
from banditd_sim.truth.scenario import Habits, load_scenario
from banditd_sim.truth.shop import Shop, time_of
from tests.support.direct import T0, Direct
from tests.support.model import event
from tests.support.oracle import Oracle, observed

HOUR, DAY = 3_600_000, 86_400_000
IDS = ("unit_id", "anonymous_id", "session_id")
ARMS = ["A", "B", "C"]
EXPERIMENTS = {
    "checkout": {
        "arms": ARMS,
        "goal": "order",
        "reward": "value",
        "window": "12h",
        "clock_skew": "1h",
        "remember": "2d",
        "cap": 90,
        "metrics": {
            "orders": {"goal": "order", "reward": "count", "window": "3h"},
            "first": {"goal": "order", "reward": "first_value", "refunds": "refund"},
            "quits": {"goal": "quit", "window": "2d"},
        },
    },
    "search": {"arms": ARMS, "goal": "order", "window": "1d", "remember": "6d"},
    "banner": {
        "arms": ARMS,
        "reward": "value",
        "window": "6h",
        "remember": "6h",
        "starts": datetime.fromtimestamp((T0 + 9 * DAY) / 1000, UTC),
    },
}


def lifelike(rng, days):
    """(arrival, event). Few people, so that their ids, visits and orders meet in every way."""
    arrivals, moments = [], iter(rng.sample(range(HOUR // 2), 3000))
    for _ in range(rng.randrange(30, 120)):
        began, number = T0 + rng.randrange(days * 24) * HOUR, rng.randrange(5)
        device = rng.choice([number, number, rng.randrange(7)])
        ids = f"u{number}", f"d{device}", f"s{device}-{rng.randrange(3)}"
        for _ in range(rng.randrange(1, 7)):
            # Links get times of their own; other events often fall exactly on a rule's edge.
            known = {k: id_ for k, id_ in zip(IDS, ids, strict=True) if rng.random() < 0.4}
            known = known or {IDS[1]: ids[1]}
            at = began + rng.choice([0, 0, 1, 3, 6, 12, 13, 24, 48]) * HOUR
            at += next(moments) if len(known) > 1 else 0
            made = _any_event(rng, at) | known
            for _ in range(rng.choice([1, 1, 1, 2])):
                late = rng.choice([0, 0, HOUR, DAY, rng.randrange(MAX_LATENESS_MS)])
                arrivals.append((at + late, made))
    return sorted(arrivals, key=lambda arrival: arrival[0])


def _any_event(rng, at):
    kind = rng.choices(["impression", "order", "conversion", "refund", "quit"], [8, 4, 1, 2, 1])[0]
    if kind == "impression":
        return event(kind, None, at, experiment=rng.choice(list(EXPERIMENTS)), arm=rng.choice(ARMS))
    value, event_id = rng.choice([0.1, 0.2, 19.99, 60, -5]), rng.choice([None, None, None, "e1"])
    experiment = "banner" if kind == "conversion" else None
    return event(kind, None, at, experiment=experiment, value=value, event_id=event_id)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(snapshots, "_ROWS_PER_SLICE", 12)
    monkeypatch.setattr(people, "_LARGEST_MERGE", 30)


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 40))))
def test_counts_are_the_oracle_s_however_events_arrive_and_whatever_is_forgotten(redis_url, seed):
    rng, shards = random.Random(seed), 1 + seed % 4 // 3
    arrivals = lifelike(rng, days=rng.choice([20, 150, 300]))
    direct = Direct(redis_url, EXPERIMENTS, shards=shards, events={"unit_id": IDS})
    oracle = Oracle(EXPERIMENTS, IDS)
    while arrivals:
        size = rng.choice([1, 2, 5, 20])
        batch, arrivals = arrivals[:size], arrivals[size:]
        events = rng.sample([made for _, made in batch], len(batch))
        oracle.add(events)
        direct.append(events, now=batch[-1][0])
        if rng.random() < 0.7:
            direct.join()
        if rng.random() < 0.4:
            direct.snapshot(steps=rng.choice([1, 3, 100]))
        if rng.random() < 0.15:
            direct.take_over()

    got, wanted = observed(direct.join().status()), oracle.result()
    assert (got.arms, got.metrics, got.switched) == (wanted.arms, wanted.metrics, wanted.switched)
    assert got.outcomes["impression"] == wanted.outcomes["impression"]
    if shards == 1:  # each shard gives a shared goal an outcome of its own
        assert got.outcomes == wanted.outcomes


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROPERTY_SEEDS", 40)) // 20))
def test_a_restless_shop_is_counted_as_the_oracle_does(redis_url, seed, monkeypatch):
    monkeypatch.setattr(snapshots, "_ROWS_PER_SLICE", 1000)
    monkeypatch.setattr(people, "_LARGEST_MERGE", 1000)
    rng, scenario = random.Random(seed), load_scenario("shop")
    habits = Habits(logins=0.7, shared_devices=0.4, second_devices=0.5, comebacks=0.8, resends=0.5)
    arms = {name: replace(arm, rate=0.5, refunds=0.4) for name, arm in scenario.arms.items()}
    shop = Shop(replace(scenario, shop=habits, arms=arms), "e", seed=seed, remember_ms=10 * DAY)
    visits = sorted(T0 + rng.randrange(20 * DAY) // DAY * DAY + i for i in range(300))
    arrivals = sorted(
        (time_of(each) + rng.choice([0, 0, rng.randrange(6 * DAY)]), i, msgspec.to_builtins(each))
        for i, each in enumerate(shop.events(visits, lambda _: rng.choice(ARMS), T0 + 70 * DAY))
    )
    experiments = {"e": {"arms": ARMS, "reward": "value", "remember": "10d"}}
    direct, oracle = Direct(redis_url, experiments), Oracle(experiments)
    for _, day in groupby(arrivals, lambda arrival: arrival[0] // DAY):
        times_ms, _, events = zip(*day, strict=True)
        oracle.add(events)
        direct.append(events, now=times_ms[-1]).snapshot(steps=rng.choice([1, 2, 100]))
        if rng.random() < 0.2:
            direct.take_over()
    assert observed(direct.join().status()) == oracle.result()
