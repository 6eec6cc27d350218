"""Reads the ledgers that changed, and keeps an assessment of every experiment."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from banditd.counting.counts import SWITCHED, Counts
from banditd.experiments.entry import Entry
from banditd.model.counts import (
    CONVERSIONS,
    IMPRESSIONS,
    Amounts,
    Floats,
    History,
    add_up,
    by_period,
    gather,
)
from banditd.model.segments import Segments
from banditd.policy.assessment import Assessment, assess
from banditd.policy.commit import best_mean, exploration_end_ms, explore_length
from banditd.policy.segment_assessment import assess_segmented
from banditd.store import ledger
from banditd.store.connection import Store
from banditd.store.receipts import current_receipts, read_receipts

log = logging.getLogger(__name__)

_END_OF_TIME_MS = 1 << 62
_FIRST_QUIET_MS = 1000
_SPARING_TURN = 25  # experiments; about a tenth of a second
_ARMS_PER_READ = 1000  # bounds the memory that ledgers take


@dataclass(frozen=True)
class ExperimentAnalysis:
    assessment: Assessment
    totals: Floats  # (metric, arm, column), exact
    switched: int
    settled: Assessment | None  # from the periods that every partition has been read through
    exploration_end_ms: int | None
    exploration_best: str | None
    segment_totals: dict[int, Floats]  # (arm, column) by a segment's number, exact


class Analysis:
    def __init__(self, store: Store, *, compacting: bool) -> None:
        self._store = store
        self._compacting = compacting
        self._inputs: dict[str, object] = {}
        self._times_ms: dict[str, tuple[int, int]] = {}  # when last changed, and last examined
        self._revisions: dict[str, int] = {}
        self.deferred: set[str] = set()  # their analyses are out of date
        # An experiment whose numbers are broken has none.
        self.by_experiment: dict[str, ExperimentAnalysis] = {}

    def update(
        self,
        entries: list[Entry],
        now_ms: int,
        read_to_ms: int | None = None,
        *,
        sparing: bool = False,
    ) -> None:
        """`read_to_ms` is given while a backlog is being read.

        While no weight can change, `sparing` leaves the core to ingest: experiments take turns.
        """
        # Before the counts: carried rows arrive with the receipt that ends the doubt.
        receipts = current_receipts(entries, read_receipts(self._store))
        fingerprints = ledger.read_fingerprints(self._store, entries)
        inputs: dict[str, object] = {
            e.name: (fingerprints[e.name], e.revision, read_to_ms, receipts[e.name].in_doubt)
            for e in entries
        }
        changed = [e for e in entries if inputs[e.name] != self._inputs.get(e.name)]
        self.deferred = self._can_wait(changed) if sparing else set()
        inputs |= {name: self._inputs[name] for name in self.deferred}
        changed = [entry for entry in changed if entry.name not in self.deferred]
        times_ms = self._times_ms | {entry.name: (now_ms, now_ms) for entry in changed}
        for entry in entries:
            # Periods mature with no new event, so a quiet experiment is examined ever more seldom.
            changed_ms, examined_ms = times_ms[entry.name]
            due_ms = examined_ms + max(examined_ms - changed_ms, _FIRST_QUIET_MS)
            if now_ms >= due_ms and not sparing and self._is_maturing(entry.name):
                changed.append(entry)
                times_ms[entry.name] = changed_ms, now_ms
        analyses = {n: f for n, f in self.by_experiment.items() if inputs.get(n) == self._inputs[n]}
        size = max(1, _ARMS_PER_READ // max((len(entry.slots) for entry in changed), default=1))
        for start in range(0, len(changed), size):
            analyses |= self._isolated(changed[start : start + size], now_ms, read_to_ms)
        for name in (e.name for e in changed if receipts[e.name].in_doubt and e.name in analyses):
            analyses[name] = replace(analyses[name], settled=None, exploration_end_ms=None)
        self.by_experiment, self._inputs = analyses, inputs
        self._times_ms = {name: times_ms[name] for name in inputs}
        self._revisions = {entry.name: entry.revision for entry in entries}

    def _can_wait(self, changed: list[Entry]) -> set[str]:
        """Of those whose definition is the same, all but the few that have waited longest."""
        same = [e.name for e in changed if self._revisions.get(e.name) == e.revision]
        return set(sorted(same, key=lambda name: self._times_ms[name][1])[_SPARING_TURN:])

    def _is_maturing(self, name: str) -> bool:
        return name in self.by_experiment and self.by_experiment[name].assessment.maturing

    def _isolated(
        self, entries: list[Entry], now_ms: int, read_to_ms: int | None
    ) -> dict[str, ExperimentAnalysis]:
        """Experiments are examined together, and apart only to find the one that fails."""
        try:
            return self._examine(entries, now_ms, read_to_ms)
        except (ArithmeticError, ValueError, IndexError) as error:
            if len(entries) == 1:
                log.error(
                    "%r keeps its weights: its counts are unusable: %s", entries[0].name, error
                )
                return {}
        halves = entries[: len(entries) // 2], entries[len(entries) // 2 :]
        first, second = (self._isolated(half, now_ms, read_to_ms) for half in halves)
        return first | second

    def _examine(
        self, entries: list[Entry], now_ms: int, read_to_ms: int | None
    ) -> dict[str, ExperimentAnalysis]:
        ledgers = ledger.read_ledgers(self._store, entries)
        read = [_Read(entry, each, now_ms) for entry, each in zip(entries, ledgers, strict=True)]
        if self._compacting:
            compactions = (
                ledger.compaction(self._store, r.entry, stored, r.counts, r.history.starts_ms)
                for r, stored in zip(read, ledgers, strict=True)
            )
            self._store.run([command for command in compactions if command])
        whole = settled = _assessed(read, now_ms, _END_OF_TIME_MS)
        if read_to_ms is not None:
            settled = _assessed(read, read_to_ms, read_to_ms)
        return {r.entry.name: r.analyzed(whole[r.entry.name], settled[r.entry.name]) for r in read}


class _Read:
    """One experiment's ledger, in periods."""

    def __init__(self, entry: Entry, stored: bytes, now_ms: int) -> None:
        self.entry, self.counts = entry, ledger.to_counts(stored)
        rows = self.counts.of_metric(0)
        self._explored_ms = _exploration_end_ms(entry, rows)
        self.history = gather(rows, len(entry.slots), now_ms, self._explored_ms)

    def histories(self) -> Iterator[History]:
        """Of every metric, on the same periods and trials."""
        own, arms = self.history, len(self.entry.slots)
        yield own
        for metric in range(1, len(self.entry.definition.every_metric)):
            amounts = by_period(self.counts.of_metric(metric), arms, own.starts_ms)
            amounts[..., IMPRESSIONS] = own.counts[..., IMPRESSIONS]
            yield History(own.starts_ms, amounts)

    @cached_property
    def segments(self) -> list[Segments]:
        """Of every metric."""
        definition, arms = self.entry.definition, len(self.entry.slots)
        # A ledger's first row counts nothing, and uses the column for something else.
        counts, starts_ms = self.counts.nonzero(), self.history.starts_ms
        numbers, metrics = np.unique(counts.segment), range(len(definition.every_metric))
        own, *others = (counts.by_segment(each, numbers, arms, starts_ms) for each in metrics)
        for amounts in others:
            amounts[..., IMPRESSIONS] = own[..., IMPRESSIONS]
        shape, numbers = definition.segmentation.shape, numbers.astype(np.int64)
        return [Segments(shape, numbers, History(starts_ms, each)) for each in (own, *others)]

    def analyzed(self, assessment: Assessment, settled: Assessment) -> ExperimentAnalysis:
        totals = _totals(self.entry, self.counts)
        return ExperimentAnalysis(
            assessment,
            totals[:-1],
            round(totals[-1, :, CONVERSIONS].sum()),
            settled,
            self._explored_ms,
            _exploration_best(self.entry, self.history, self._explored_ms),
            _segment_totals(self.entry, self.counts),
        )


def _assessed(read: list[_Read], now_ms: int, before_ms: int) -> dict[str, Assessment]:
    plain, found = [], {}
    for each in read:
        entry = each.entry
        if entry.definition.segments and len(each.history.before(before_ms).starts_ms):
            metrics = [segments.before(before_ms) for segments in each.segments]
            found[entry.name] = assess_segmented(entry, metrics, now_ms)
        else:
            plain.append((entry, [history.before(before_ms) for history in each.histories()]))
    return found | assess(plain, now_ms)


def _segment_totals(entry: Entry, counts: Counts) -> dict[int, Floats]:
    if not (entry.definition.segments and len(counts)):
        return {}
    counts = counts.as_counted()
    numbers = np.unique(counts.segment)
    totals = counts.by_segment(0, numbers, len(entry.slots), np.zeros(1, np.int64))[:, 0]
    pairs = zip(numbers.tolist(), totals, strict=True)
    return {number: arms for number, arms in pairs if arms[:, IMPRESSIONS].any()}


def _totals(entry: Entry, counts: Counts) -> Floats:
    """(metric, arm, column), with the switches as the last metric."""
    metrics, arms = len(entry.definition.metrics) + 2, len(entry.slots)
    counts = counts[(counts.metric < metrics - 1) | (counts.metric == SWITCHED)]
    metric = np.where(counts.metric == SWITCHED, metrics - 1, counts.metric.astype(np.int64))
    cells = metric * arms + counts.arm
    return add_up(cells, counts.amounts, metrics * arms).reshape(metrics, arms, -1)


def _exploration_end_ms(entry: Entry, rows: Amounts) -> int | None:
    if entry.definition.policy != "etc" or entry.winner:
        return None
    if entry.exploration:
        return entry.exploration.ended_ms
    return exploration_end_ms(rows, entry.active_slots, explore_length(entry.definition))


def _exploration_best(entry: Entry, history: History, ended_ms: int | None) -> str | None:
    if ended_ms is None:
        return None
    counts = np.take(history.before(ended_ms).counts, entry.active_slots, axis=1)
    return entry.definition.arms[int(best_mean(counts, entry.definition.better))]
