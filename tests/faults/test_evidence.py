"""Saved counts make up for what retention took from a rebuild."""

from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from banditd.counting.counts import Counts
from banditd.experiments.catalog import recounting
from banditd.kafka.survey import Survey
from banditd.model.counts import gather
from banditd.publish.analysis import Analysis
from banditd.publish.evidence import Evidence, Grid, condensed, shortfall
from banditd.publish.keeper import EvidenceKeeper
from banditd.publish.recall import Reading
from banditd.store.checkpoints import Coverage
from tests.support.direct import DAY, PARTITION, T0, Direct
from tests.support.model import impression


def trials(times_ms, seed=0):
    rng, size = np.random.default_rng(seed), len(times_ms)
    counts = Counts.of(size, time_ms=times_ms, arm=rng.integers(3, size=size))
    bought = rng.random(size) < 0.2
    reward = bought * rng.integers(1, 50, size)
    counts.amounts[:] = np.c_[np.ones(size), bought, reward, reward**2, bought * 7]
    return counts


def saved(counts, at_ms, earlier=None):
    return Evidence(1, 1, at_ms, {}, *condensed(counts, earlier.grid if earlier else Grid(), at_ms))


def compacted(counts, at_ms):
    starts_ms = gather(counts.of_metric(0), 3, at_ms).starts_ms
    times_ms = starts_ms[np.searchsorted(starts_ms[1:], counts.time_ms, side="right")]
    return replace(counts, time_ms=times_ms).summed(times_ms)


def totals(counts):
    return [counts.amounts[counts.arm == arm].sum(axis=0).tolist() for arm in range(3)]


@pytest.mark.parametrize("seed", range(5))
def test_two_partial_rebuilds_lose_and_double_nothing_wherever_retention_cuts(seed):
    rng = np.random.default_rng(seed)
    everything = trials(T0 + rng.integers(60 * DAY, size=20_000), seed)
    times_ms = everything.time_ms
    ledger, evidence = everything[times_ms < T0 + 40 * DAY], None
    for saved_ms in (T0 + 40 * DAY, T0 + 42 * DAY):
        evidence, at_ms = saved(compacted(ledger, saved_ms), saved_ms, evidence), saved_ms + 2 * DAY
        kept_from_ms = at_ms - rng.integers(5 * DAY, 9 * DAY, len(times_ms))  # partitions differ
        rebuilt = compacted(everything[(times_ms >= kept_from_ms) & (times_ms < at_ms)], at_ms)
        ledger = Counts.joined([rebuilt, shortfall(evidence, rebuilt, DAY, at_ms)])
        assert totals(ledger) == totals(everything[times_ms < at_ms])


def test_a_visitor_whose_first_visit_is_gone_is_not_counted_again_in_a_settled_period():
    truth, returns = trials(T0 + np.arange(3000) * DAY // 100), trials([T0 + 25 * DAY] * 9)
    rebuilt = Counts.joined([truth[truth.time_ms > T0 + 20 * DAY], returns])
    added = shortfall(saved(truth, T0 + 30 * DAY), rebuilt, DAY, T0 + 30 * DAY)
    assert totals(Counts.joined([rebuilt, added])) == totals(truth)


def test_the_largest_experiment_fits_a_record():
    rng = np.random.default_rng(0)
    days, metric, arm = np.indices((10, 18, 500)).reshape(3, -1)
    counts = Counts.of(len(arm), time_ms=T0 + days * 30 * DAY, metric=metric, arm=arm)
    counts.amounts[:] = rng.random((len(arm), 5)) * 1e9
    evidence = saved(counts, T0 + 365 * DAY)
    assert len(evidence.encode()) < 500_000
    assert evidence.counts.amounts.sum() == pytest.approx(counts.amounts.sum())


def survey():
    return Survey([PARTITION], {"events": ""}, {PARTITION: 4}, T0)


def keeper_of(direct, first_offset, surveyor):
    direct.store.one("HSET", direct.store.key(0, "history"), PARTITION, Coverage(1).encode())
    cluster = SimpleNamespace(starts=lambda _: {PARTITION: first_offset}, offset_at=pytest.fail)
    return EvidenceKeeper(SimpleNamespace(store=direct.store, surveyor=surveyor, cluster=cluster))


@pytest.mark.parametrize(("first_offset", "expected"), [(0, 4), (6, 10)])
def test_evidence_is_used_after_the_rebuild_and_only_if_kafka_lacks_records(
    redis_url, first_offset, expected
):
    shown = [impression(f"u{i}", "A", T0) for i in range(10)]
    before = Direct(redis_url).feed(shown)
    (entry,) = before.catalog.live
    surveyor = SimpleNamespace(latest=survey())
    first = keeper_of(before, 0, surveyor)
    first.review(Reading.DONE)
    evidence = first.of(entry)

    after = Direct(redis_url).feed(shown[6:8])
    keeper, analysis = (
        keeper_of(after, first_offset, surveyor),
        Analysis(after.store, compacting=False),
    )

    def decides_after(reading):
        surveyor.latest = survey()
        keeper.review(reading)
        analysis.update([entry], T0)
        return analysis.by_experiment["checkout"].settled is not None

    assert not decides_after(Reading.UNDER_WAY)
    keeper.learn({"checkout": evidence})
    assert not decides_after(Reading.DONE)
    assert keeper.of(entry) == evidence
    after.feed(shown[8:])
    assert decides_after(Reading.DONE)
    status = after.status()
    assert status.experiments["checkout"].arms["A"].impressions == expected
    assert any("of 6 people" in notice for notice in status.notices) == bool(first_offset)

    recounted = replace_number(recounting(entry, entry.definition), 2)
    assert keeper.of(recounted) == evidence
    assert keeper.of(replace_number(entry, 2)) is None


def replace_number(entry, number):
    return msgspec.structs.replace(entry, number=number)
