"""The shop keeps its own books, so it and the oracle check each other."""

import json
import random
from collections import Counter

import msgspec
import numpy as np
import pytest

from banditd_sim.truth.scenario import load_scenario
from banditd_sim.truth.shop import DAY_MS, Shop
from banditd_sim.truth.world import World
from tests.support.oracle import Oracle, observed
from tests.support.rig import run_command

SCENARIO = load_scenario("shop")
CHECKOUT = {"arms": ["A", "B", "C"], "reward": "value"}
MEANS = {"A": 3.857, "B": 5.13, "C": 3.25}


def shopped(people, seed=0, day_ms=DAY_MS, **options):
    """The books and the events of sixty days, with an even split."""
    shop, rng = Shop(SCENARIO, "checkout", seed=seed, day_ms=day_ms), random.Random(seed)
    arrivals = (60 * day_ms * number // people for number in range(people))
    events = shop.events(arrivals, lambda _: rng.choice("ABC"), **options)
    return shop.books, msgspec.to_builtins(list(events))


def counted(events, **keys):
    return Oracle({"checkout": CHECKOUT | keys}).add(events).result()


def means(result):
    return {arm: reward / trials for (_, arm), (trials, _, reward) in result.arms.items()}


@pytest.mark.parametrize(
    ("day_ms", "keys"), [(DAY_MS, {}), (200, {"window": "200ms", "remember": "6s"})]
)
def test_the_oracle_counts_what_the_books_say(day_ms, keys):
    books, events = shopped(20_000, day_ms=day_ms)
    result = counted(events, **keys)
    assert result.arms == {
        ("checkout", arm): (each.trials, each.buyers, each.cents / 100)
        for arm, each in books.items()
    }
    assert result.outcomes.keys() == {"impression", "conversion", "refund", "repeat"}
    assert result.outcomes["impression"] > 20_500, "some come back after `remember`"
    assert result.switched["checkout"] > 100


def test_devices_are_shared_people_have_several_and_orders_are_resent():
    _, events = shopped(5000)
    pairs = {
        (e["unit_id"], e["anonymous_id"]) for e in events if e.keys() >= {"unit_id", "anonymous_id"}
    }
    for side in zip(*pairs, strict=True):
        assert sum(count > 1 for count in Counter(side).values()) > 50
    orders = [event for event in events if event["type"] == "conversion"]
    assert not any("anonymous_id" in order for order in orders)
    assert len({(o["event_id"], o["timestamp"]) for o in orders}) > len(
        {o["event_id"] for o in orders}
    )


def test_a_seed_gives_the_same_events():
    assert shopped(500, seed=1) == shopped(500, seed=1)
    assert shopped(500, seed=1)[0] != shopped(500, seed=2)[0]


def test_nobody_starts_another_trial_after_closing():
    books, _ = shopped(2000, closes_ms=30 * DAY_MS)
    assert sum(each.trials for each in books.values()) == 2000


def test_first_orders_alone_pick_the_worst_arm():
    _, events = shopped(90_000)
    first = means(counted(events, reward="first_value", refunds="never sent"))
    assert first["C"] > first["A"] > first["B"]
    assert means(counted(events)) == pytest.approx(MEANS, rel=0.08)


def test_virtual_time_has_the_same_means():
    world, rng = World.of(SCENARIO, 1), np.random.default_rng(0)
    totals = [world.draw_values(rng, np.full(200_000, arm)).mean() for arm in range(3)]
    for each in (totals, world.mean_values):
        assert world.rates(0)[0] * each == pytest.approx(list(MEANS.values()), rel=0.01)


def test_simulate_finds_the_best_arm():
    done = run_command("banditd_sim", "simulate", "shop", "--runs", 10, "--json")
    policies = json.loads(done.stdout)["policies"]
    even = 30_000 * (MEANS["B"] - sum(MEANS.values()) / 3)
    assert policies["fixed"]["mean"] == pytest.approx(even, rel=0.02)
    assert policies["thompson"]["mean"] < even / 3


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[arms]\nA = {repeats = 0.5}\nB = {}", "arms.A: repeats and refunds need a [shop] table"),
        ("[shop]\n[arms]\nA = {later_rate = 0}\nB = {}", "arms.A: a shop takes neither"),
        ("[shop]\n[arms]\nA = {}\nB = {}", 'shop: needs values = "lognormal"'),
    ],
)
def test_keys_that_would_be_ignored_are_refused(tmp_path, text, complaint):
    (tmp_path / "s.toml").write_text(text)
    assert complaint in run_command("banditd_sim", "simulate", tmp_path / "s.toml").stderr


def test_a_closed_loop_counts_exactly_and_finds_the_best_arm(rig):
    experiments = {"checkout": CHECKOUT | {"window": "1s", "remember": "6s"}}
    rig.settings["experiments"] = experiments
    rig.start()
    options = ["--config", rig.file, "--visitors", 60_000, "--rate", 4000, "--json"]
    done = run_command("banditd_sim", "produce", "shop", *options)
    assert done.returncode == 0, done.stderr
    sent = Oracle(experiments).add(json.loads(each.value()) for each in rig.read_topic(rig.topic))
    counts, truth = sent.result(), json.loads(done.stdout)
    assert observed(rig.settled()) == counts
    gaps = {arm: MEANS["B"] - mean for arm, mean in MEANS.items()}
    regret = sum(trials * gaps[arm] for (_, arm), (trials, _, _) in counts.arms.items())
    per_person = regret / counts.outcomes["impression"]
    assert truth["true_regret_per_person"] == pytest.approx(per_person, rel=0.001)
    assert truth["daemon"]["arms"]["B"]["weight"] > 0.5
