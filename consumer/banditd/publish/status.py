"""Puts analyses, allocations and counters together into the status document."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from banditd.experiments.entry import Entry
from banditd.memory import OVERHEAD, days_until_full
from banditd.model.counts import CONVERSIONS, IMPRESSIONS, REWARD
from banditd.publish.analysis import ExperimentAnalysis
from banditd.report.wording import quantity
from banditd.store.connection import Store
from banditd.store.matching import read_unmatched_shares
from banditd.store.notices import read_notices
from banditd.store.outcomes import read_outcomes
from banditd.store.progress import Progress, Snapshot, read_progress
from banditd.store.receipts import current_receipts, read_receipts
from banditd_schemas.allocation import Allocation
from banditd_schemas.status import (
    ArmStatus,
    ExperimentStatus,
    HistoryStatus,
    Interval,
    Memory,
    MetricArm,
    MetricStatus,
    SegmentArm,
    SegmentStatus,
    Status,
)

_WARNING_DAYS = 14  # a shorter `remember` takes a week to free memory
_REDIS_PER_REMEMBERED = 1.1  # compressed, but with the log beside the snapshot


def build_status(
    store: Store,
    entries: list[Entry],
    analyses: dict[str, ExperimentAnalysis],
    allocations: dict[str, Allocation],
    redis_memory: list[dict[str, Any]],
    archived: dict[str, ExperimentStatus],
) -> Status:
    """`entries` are live ones."""
    shards = read_progress(store)
    unmatched = read_unmatched_shares(store, [entry.shown for entry in entries])
    experiments = {
        entry.name: _experiment(
            entry.shown,
            analyses[entry.name],
            allocations.get(entry.name),
            _history(entry, shards[store.shard_of(entry)][0]),
            unmatched[entry.name],
        )
        for entry in entries
        if entry.name in analyses
    }
    broken = [
        f"{entry.name} keeps its last weights: its counts are unusable (the log says why)."
        for entry in entries
        if entry.name not in analyses
    ]
    memory = _memory(shards, redis_memory)
    notices = [
        *read_notices(store),
        *broken,
        *_carried_notices(store, entries),
        *_memory_notices(memory),
    ]
    return Status(experiments | archived, *read_outcomes(store), notices, memory)


def _carried_notices(store: Store, entries: list[Entry]) -> Iterator[str]:
    receipts = current_receipts([entry.shown for entry in entries], read_receipts(store))
    for name, receipt in receipts.items():
        if receipt.carried is not None:
            people = quantity(max(receipt.carried, 0), "people")
            yield (
                f"{name}: Kafka no longer has the events of {people}, whose counts were carried"
                " over from those saved beside its allocation. They count anew if they come back."
            )


def _experiment(
    entry: Entry,
    analyzed: ExperimentAnalysis,
    allocation: Allocation | None,
    history: HistoryStatus | None,
    unmatched_share: float,
) -> ExperimentStatus:
    definition, found = entry.definition, analyzed.assessment
    weights, active = allocation.weights if allocation else {}, set(definition.arms)
    columns = (analyzed.totals[0], found.mean, found.prob_best, found.expected_loss)
    arms = {
        arm: ArmStatus(
            impressions=round(totals[IMPRESSIONS]),
            conversions=round(totals[CONVERSIONS]),
            reward=totals[REWARD],
            mean=mean,
            prob_best=chance,
            expected_loss=loss,
            weight=weights.get(arm, 0.0),
            retired=arm not in active,
            lift=_lift(entry, arm, lift),
            largest_share=0 if definition.reward == "binary" else largest,
        )
        for arm, totals, mean, chance, loss, lift, largest in zip(
            entry.slots,
            *(column.tolist() for column in (*columns, found.lifts, found.largest_share)),
            strict=False,
        )
    }
    return ExperimentStatus(
        policy=definition.policy,
        state=entry.state,
        winner=entry.winner,
        arms=arms,
        regret=found.regret,
        switched=analyzed.switched,
        metrics=dict(_metrics(entry, analyzed)),
        history=history,
        saved=found.saved,
        verdict=found.verdict,
        control=definition.arms[0],
        reward=definition.reward,
        better=definition.better,
        margin=definition.margin,
        unmatched_share=unmatched_share,
        ends=datetime.fromtimestamp(entry.ends_ms / 1000, UTC) if entry.ends_ms else None,
        segments=list(_segments(entry, analyzed, allocation)),
        segment_findings=found.segments,
    )


def _segments(
    entry: Entry, analyzed: ExperimentAnalysis, allocation: Allocation | None
) -> Iterator[SegmentStatus]:
    if not analyzed.segment_totals:
        return
    segmentation = entry.definition.segmentation
    usual, split_on = (allocation.weights, allocation.attributes) if allocation else ({}, {})
    # Each of our entries names one value of every attribute that the allocation is split on.
    own = {
        tuple(each.when[name][0] for name in split_on): each.weights
        for each in (allocation.segments if allocation else ())
    }
    for number, totals in analyzed.segment_totals.items():
        when = segmentation.when(number)
        weights = own.get(tuple(when.get(name, "") for name in split_on), usual)
        arms = {
            arm: SegmentArm(
                round(each[IMPRESSIONS]),
                round(each[CONVERSIONS]),
                each[REWARD],
                weights.get(arm, 0),
            )
            for arm, each in zip(entry.slots, totals.tolist(), strict=True)
        }
        yield SegmentStatus(when, arms)


def _metrics(entry: Entry, analyzed: ExperimentAnalysis) -> Iterator[tuple[str, MetricStatus]]:
    if not (guardrails := analyzed.assessment.guardrails):
        return
    for i, (name, metric) in enumerate(entry.definition.measured.items()):
        columns = analyzed.totals[i + 1], guardrails.lifts[i], guardrails.breached[i]
        arms = {
            arm: MetricArm(
                round(totals[CONVERSIONS]), totals[REWARD], _lift(entry, arm, lift), past
            )
            for arm, totals, lift, past in zip(
                entry.slots, *(column.tolist() for column in columns), strict=False
            )
        }
        yield name, MetricStatus(metric.better, arms, metric.reward, metric.guardrail)


def _lift(entry: Entry, arm: str, figures: list[float]) -> Interval | None:
    known = arm != entry.definition.arms[0] and math.isfinite(sum(figures))
    return Interval(*figures) if known else None


def _history(entry: Entry, progress: Progress) -> HistoryStatus | None:
    planned = entry.number <= progress.covered
    if (
        entry.outgoing
        or entry.number in progress.history
        or (entry.definition.starts and not planned)
    ):
        return HistoryStatus(bool(entry.outgoing), *progress.history.get(entry.number, (0, 0)))
    return None


def _memory(shards: list[tuple[Progress, Snapshot]], redis_memory: list[dict[str, Any]]) -> Memory:
    """Days are for the worst case, in which one replica owns every shard."""
    remembered = sum(progress.remembered_bytes for progress, _ in shards)
    daily = sum(snapshot.daily_bytes for _, snapshot in shards)
    kept_ms = max(snapshot.kept_ms for _, snapshot in shards)
    spare = [p.spare_bytes for p, _ in shards if p.spare_bytes is not None]
    free = [
        node["maxmemory"] - node["used_memory"] for node in redis_memory if node.get("maxmemory")
    ]

    def days(room: float) -> float | None:
        return days_until_full(remembered, room, daily, kept_ms)

    return Memory(
        remembered,
        replica_full=0 in spare,
        replica_days_left=days(min(spare) / OVERHEAD) if spare else None,
        redis_days_left=days(sum(free) / _REDIS_PER_REMEMBERED) if free else None,
    )


def _memory_notices(memory: Memory) -> Iterator[str]:
    cure = "or shorten `remember`, so that people are forgotten sooner."
    if memory.replica_full:
        # Nobody is forgotten while counting waits, so `remember` alone cannot end this.
        yield (
            "Events are held back: a replica is at its memory budget. Raise `memory_mb` to go on."
            " A shorter `remember` then frees memory within about a week."
        )
    for days, what, key in (
        (None if memory.replica_full else memory.replica_days_left, "A replica", "memory_mb"),
        (memory.redis_days_left, "Redis", "maxmemory"),
    ):
        if days is not None and days < _WARNING_DAYS:
            left = quantity(max(round(days), 1), "days")
            yield f"{what} will be full in about {left}. Raise `{key}`, {cure}"
