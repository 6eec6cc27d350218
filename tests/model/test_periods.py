"""B is a fifth better than A at every moment, and mostly shown when the baseline is low."""

from dataclasses import replace

import numpy as np
import pytest

from banditd.counting.counts import Counts
from banditd.model.best import prob_best
from banditd.model.counts import History, by_period, coarsened, gather
from banditd.model.posterior import posterior
from banditd.publish.evidence import Evidence, Grid, condensed, shortfall
from banditd.store import ledger
from banditd_schemas.experiment import Experiment
from tests.support.direct import DAY, HOUR, T0, Direct
from tests.support.model import conversion, impression

MINUTE = 60_000
BINARY = Experiment(arms=("A", "B"))


def traffic(times_ms, share_of_b, baseline, visitors, price=1):
    rng = np.random.default_rng(0)
    on_b = rng.binomial(visitors, share_of_b)
    shown = np.c_[visitors - on_b, on_b]
    bought = rng.binomial(shown, np.outer(baseline, [1, 1.2]))
    arms = np.tile([0, 1], len(times_ms))
    counts = Counts.of(len(arms), time_ms=times_ms.repeat(2), arm=arms)
    columns = [shown, bought, bought * price, bought * price**2]
    counts.amounts[:, :4] = np.stack(columns, axis=-1).reshape(-1, 4)
    return counts.nonzero()


def sale(now_ms):
    """It ran from 12 to 6 hours ago, and the test was ramped up when it ended."""
    times_ms = now_ms - np.arange(12 * 60, 60, -1) * MINUTE
    on = times_ms < now_ms - 6 * HOUR
    return traffic(times_ms, np.where(on, 0.1, 0.9), np.where(on, 0.2, 0.05), np.where(on, 83, 100))


def alternating(changes=400, rows_each=3, visitors=100):
    steps = np.arange(changes * rows_each)
    on = steps // rows_each % 2 == 0
    return traffic(T0 + steps * MINUTE, np.where(on, 0.1, 0.9), np.where(on, 0.2, 0.05), visitors)


def ramp():
    steps = np.arange(1200)
    return traffic(T0 + steps * MINUTE, 0.05 + steps * 0.9 / 1200, 0.3 * 0.1 ** (steps / 1200), 200)


ADVERSARIES = {"alternating": alternating, "ramp": ramp, "sparse": lambda: alternating(100, 60, 12)}


def assert_b_wins(history):
    belief = posterior(BINARY, history.counts).belief
    assert prob_best(belief)[..., 1].min() >= 0.999
    assert belief.mean[..., 1] / belief.mean[..., 0] == pytest.approx(1.2, abs=0.1)


def seen(counts, now_ms):
    return gather(counts.of_metric(0), 2, now_ms)


def totals(counts):
    return [counts.amounts[counts.arm == arm].sum(axis=0).tolist() for arm in range(2)]


class Stored:
    def __init__(self, redis_url):
        self.direct = Direct(redis_url, {"checkout": {"arms": ["A", "B"]}})
        self.store, (self.entry,) = self.direct.store, self.direct.catalog.live

    def read(self):
        return ledger.to_counts(*ledger.read_ledgers(self.store, [self.entry]))

    def add(self, counts):
        self.store.one("APPEND", ledger.ledger_key(self.store, self.entry), ledger.to_bytes(counts))
        return self.compact()

    def compact(self):
        (stored,) = ledger.read_ledgers(self.store, [self.entry])
        counts = ledger.to_counts(stored)
        starts_ms = seen(counts, T0 + 999 * DAY).starts_ms
        if command := ledger.compaction(self.store, self.entry, stored, counts, starts_ms):
            assert self.store.one(*command) == 1
        return self


def test_the_better_arm_wins_across_a_sale_at_every_position_of_the_clock():
    for now_ms in T0 + np.arange(60) * 1_234_567:
        assert_b_wins(seen(sale(now_ms), now_ms))


@pytest.mark.parametrize("name", ADVERSARIES)
def test_repeated_compaction_keeps_the_comparison_and_the_raw_counts_in_bounded_rows(
    redis_url, name
):
    counts, stored = ADVERSARIES[name](), Stored(redis_url)
    for start in range(0, len(counts), 100):
        stored.add(counts[start : start + 100])
    assert_b_wins(seen(stored.read(), T0 + 99 * DAY))
    # A month on, no conversion is due any more.
    stored.add(traffic(T0 + 30 * DAY + np.arange(2000), np.full(2000, 0.5), np.full(2000, 0.1), 1))
    kept = stored.read()
    assert len(kept) < 2 * 100
    assert totals(kept[kept.time_ms < T0 + 30 * DAY]) == totals(counts)
    assert_b_wins(seen(kept, T0 + 99 * DAY))


def test_conversions_read_after_all_the_impressions_find_their_side_of_each_change(redis_url):
    counts = alternating()
    shown = replace(counts, amounts=counts.amounts * [1, 0, 0, 0, 0])
    bought = replace(counts, amounts=counts.amounts - shown.amounts).nonzero()
    stored = Stored(redis_url).add(shown)
    assert len(stored.read()) < len(shown) / 2
    assert_b_wins(seen(stored.add(bought).read(), T0 + DAY))


def test_another_metric_and_its_values_keep_their_own_comparison():
    steps = np.arange(600)
    on = steps % 2 == 0
    prices = np.where(on, 40, 10)[:, None] * [1, 1.5]
    main = traffic(T0 + steps, np.where(on, 0.1, 0.9), np.full(600, 0.1), 1000)
    other = traffic(T0 + steps, np.where(on, 0.1, 0.9), np.where(on, 0.2, 0.05), 1000, prices)
    other = replace(other, metric=other.metric + 1, amounts=other.amounts * [0, 1, 1, 1, 1])
    merged = Counts.joined([main, other]).merged(T0 + steps, np.array([0]))
    own, others = (by_period(merged.of_metric(m), 2, np.array([T0]))[0] for m in (0, 1))
    a, b = others[:, 1:3] / own[:, :1]
    assert b / a == pytest.approx([1.2, 1.2 * 1.5], rel=0.05)


@pytest.mark.parametrize("name", [*ADVERSARIES, "sale"])
@pytest.mark.parametrize("kept_share", [0, 0.3])
def test_saved_evidence_keeps_the_comparison(name, kept_share):
    counts = sale(T0) if name == "sale" else ADVERSARIES[name]()
    now_ms = T0 + 60 * DAY
    counts = Counts.joined([counts, traffic(np.array([now_ms]), [0.5], [0.1], 10)])
    evidence = Evidence(1, 1, now_ms, {}, *condensed(counts, Grid(), now_ms))
    rebuilt = counts[round(len(counts) * (1 - kept_share)) :]
    restored = Counts.joined([rebuilt, shortfall(evidence, rebuilt, DAY, now_ms)])
    assert totals(restored) == totals(counts)
    assert_b_wins(seen(restored, now_ms))


@pytest.mark.parametrize("name", ["alternating", "ramp"])
def test_the_simulator_keeps_the_comparison_in_bounded_periods(name):
    counts = ADVERSARIES[name]()
    times_ms = np.unique(counts.time_ms)
    steps = by_period(counts.of_metric(0), 2, times_ms)
    runs = np.stack([steps, steps * 2])
    history = History(times_ms[:0], runs[:, :0])
    for step in range(0, len(times_ms), 4):
        starts_ms = np.append(history.starts_ms, times_ms[step : step + 4])
        longer = np.concatenate([history.counts, runs[:, step : step + 4]], axis=1)
        history = coarsened(History(starts_ms, longer), int(starts_ms[-1]))
    assert len(history.starts_ms) < 80
    assert_b_wins(history)


def test_a_change_inside_a_batch_is_kept_for_the_conversions_of_a_later_batch(redis_url):
    arms = "A" * 1500 + "B" * 1500
    shown = [impression(f"u{i}", arm, T0 + 100 * i) for i, arm in enumerate(arms)]
    bought = [conversion(f"u{i}", T0 + 100 * i + 50) for i in range(1400, 1600)]
    stored = Stored(redis_url)
    stored.direct.feed([*shown, impression("last", "A", T0 + DAY)], T0 + DAY)
    assert len(stored.read()) < 50
    stored.direct.feed(bought, T0 + DAY)
    history = seen(stored.compact().read(), T0 + DAY)
    assert history.counts[:2, :, :2].tolist() == [[[1500, 100], [0, 0]], [[0, 0], [1500, 100]]]


def test_a_steady_split_takes_no_more_periods_than_one_arm_would():
    counts = traffic(T0 + np.arange(3000) * 1000, np.full(3000, 0.3), np.full(3000, 0.1), 20)
    one_arm = gather(replace(counts, arm=counts.arm * 0).of_metric(0), 1, T0 + DAY)
    assert len(seen(counts, T0 + DAY).starts_ms) <= len(one_arm.starts_ms) + 3


def test_changes_that_are_too_small_to_show_alone_are_found_together():
    counts = alternating(changes=2000, rows_each=1, visitors=10)
    assert len(seen(counts, T0 + 99 * DAY).starts_ms) > 1950


def test_a_merge_claims_no_more_evidence_than_the_arms_gave_side_by_side():
    counts = alternating(changes=100, rows_each=1, visitors=1000)
    merged = counts.merged(np.unique(counts.time_ms), np.array([0]))
    trials = merged.of_metric(0).counts[:, 0]
    # A split of 90:10 tells 36% as much as an even one.
    assert trials == pytest.approx([50_000 * 0.36] * 2, rel=0.03)


@pytest.mark.parametrize("seed", range(8))
def test_refunds_that_come_after_their_periods_were_merged_leave_the_amounts_sound(seed):
    """Sparse traffic, with a burst on one arm now and then. Every order is 50; half come back."""
    rng, kept, refunds = np.random.default_rng(seed), Counts.empty(), Counts.empty()
    for step in range(30):
        times_ms = T0 + (step * 30 + np.arange(30)) * 1000
        burst = rng.random(30) < 0.1
        visitors = np.where(burst, 600, rng.integers(1, 10, 30))
        new = traffic(times_ms, np.where(burst, 0, 0.5), np.where(burst, 0, 0.1), visitors, 50)
        kept = kept.followed_by(Counts.joined([new, refunds]))
        returned = rng.binomial(new.amounts[:, 1].astype(int), 0.5)
        refunds = replace(new, amounts=np.outer(returned, [0, 0, -50, -2500, 0.0])).nonzero()
        starts_ms = np.unique(kept.time_ms[kept.amounts[:, 0] > 0])
        firsts = np.flatnonzero(np.r_[True, rng.random(len(starts_ms) - 2) < 0.7, True])
        kept = kept.at(starts_ms).merged(starts_ms, firsts)
    counts = seen(kept, T0 + DAY).counts
    _, conversions, reward, squares, _ = counts.sum(axis=(0, 1))
    assert [reward / conversions, squares / conversions] == pytest.approx([25, 1250], rel=0.25)
    assert (posterior(Experiment(arms=("A", "B"), reward="value"), counts).reward.mean > 0).all()


def test_a_late_refund_is_discounted_as_its_order_was(redis_url):
    counts, stored = alternating(changes=300, rows_each=1), Stored(redis_url)
    later = traffic(T0 + 30 * DAY + np.arange(200), np.full(200, 0.5), np.full(200, 0.1), 10)
    assert stored.add(counts).add(later).read().adjustments.any()
    refunds = replace(counts, amounts=counts.amounts * [0, 0, -0.5, 0, 0]).nonzero()
    stored.store.one(
        "APPEND", ledger.ledger_key(stored.store, stored.entry), ledger.to_bytes(refunds)
    )
    old = seen(stored.read(), T0 + 99 * DAY).before(T0 + DAY).counts.sum(axis=(0, 1))
    assert old[2] / old[1] == pytest.approx(0.5, abs=0.05)
