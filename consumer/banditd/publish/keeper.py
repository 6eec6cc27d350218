"""Saves evidence for the allocations topic, and carries it over when Redis and Kafka lack it."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from banditd.clock import now_ms
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.model.counts import IMPRESSIONS
from banditd.publish.evidence import Evidence, Grid, condensed, shortfall
from banditd.publish.recall import Reading
from banditd.publish.watermark import Watermark
from banditd.services import Services
from banditd.store import ledger
from banditd.store.catalog import read_catalog
from banditd.store.progress import read_clocks, read_progress
from banditd.store.receipts import (
    Receipt,
    Swap,
    current_receipts,
    drop_receipts,
    read_receipts,
    swap_receipts,
)

log = logging.getLogger(__name__)

# An experiment is saved every 5 s, or every minute if it is one of a thousand.
_SHORTEST_INTERVAL_S = 5
_SAVES_PER_S = 16
_ARMS_PER_STEP = 500  # bounds what saving adds to one refresh


class _Look(NamedTuple):
    due_s: float = 0  # when to look at the ledger again
    fingerprint: bytes = b""


class EvidenceKeeper:
    """Only the publisher uses it."""

    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store
        self._catalog = Catalog()
        self._watermark = Watermark(services.store, services.surveyor.latest)
        self._saved: dict[str, Evidence] = {}
        self._looks: dict[str, _Look] = {}
        self._lost_s: dict[str, float] = {}  # when each ledger was found to lack its evidence

    def of(self, entry: Entry) -> Evidence | None:
        saved = self._saved.get(entry.name)
        return saved if saved and saved.number == entry.shown.number and entry.is_live else None

    def learn(self, found: dict[str, Evidence]) -> None:
        for name, new in found.items():
            old = self._saved.get(name)
            if not old or (old.number, old.serial) < (new.number, new.serial):
                self._saved[name] = new

    def review(self, topic: Reading) -> None:
        """Nothing is saved until the topic is read, or a partial rebuild might overwrite it."""
        self._catalog = read_catalog(self._store, self._catalog)
        entries, stored = self._catalog.shown, read_receipts(self._store)
        receipts = current_receipts(entries, stored)
        self._saved = {name: each for name, each in self._saved.items() if name in receipts}
        self._looks = {name: each for name, each in self._looks.items() if name in receipts}
        over = [self._catalog.entries.get(name) for name in stored.keys() - receipts.keys()]
        drop_receipts(self._store, [entry for entry in over if entry])
        lost = [e for e in entries if (s := self.of(e)) and s.serial > receipts[e.name].serial]
        # A receipt that is not yet in doubt shows a new loss.
        earlier = {n: at for n, at in self._lost_s.items() if n in stored and stored[n].in_doubt}
        self._lost_s = {e.name: earlier.get(e.name, time.monotonic()) for e in lost}

        swaps = []
        for entry in entries:
            receipt = receipts[entry.name]
            unknown = topic == Reading.UNDER_WAY and not receipt.serial
            in_doubt = unknown or entry.name in self._lost_s
            if in_doubt != receipt.in_doubt:
                new = replace(receipt, in_doubt=in_doubt)
                swaps.append(Swap(entry, stored.get(entry.name), new))
        for swap in swap_receipts(self._store, swaps):
            stored[swap.entry.name] = receipts[swap.entry.name] = swap.new
        if topic == Reading.DONE:
            self._carry_over([e for e in lost if receipts[e.name].in_doubt], receipts)
            self._save([e for e in entries if e.name not in self._lost_s], stored, receipts)

    def _carry_over(self, entries: list[Entry], receipts: dict[str, Receipt]) -> None:
        """Once all that Kafka has is counted: anything added sooner might be counted again."""
        if not entries:
            return
        store, cluster, survey = self._store, self._services.cluster, self._services.surveyor.latest
        counted, shards = self._watermark.counted(survey), read_progress(store)
        rebuilt = [
            e
            for e in entries
            if counted
            and counted.taken_s >= self._lost_s[e.name]
            and shards[store.shard_of(e)][0].is_level(e.number)
        ]
        starts = cluster.starts(survey.partitions) if rebuilt else {}
        if len(starts) < len(survey.partitions):
            return
        offset_at = cache(cluster.offset_at)
        for entry in rebuilt:
            saved, seen = self._saved[entry.name], receipts[entry.name]
            new = Receipt(entry.number, saved.serial, saved.read_to_ms, carried=seen.carried)
            swap = Swap(entry, seen, new)
            same_topics = all(survey.topic_ids.get(t) == i for t, i in saved.topic_ids.items())
            if not (same_topics and _kafka_has_the_rest(entry, seen, starts, offset_at)):
                swap = self._topped_up(swap, saved)
            if swap_receipts(store, [swap]) and swap.rows:
                log.warning("%r goes on from saved counts that Kafka no longer has", entry.name)

    def _topped_up(self, swap: Swap, saved: Evidence) -> Swap:
        try:
            rebuilt = ledger.to_counts(*ledger.read_ledgers(self._store, [swap.entry]))
        except (ArithmeticError, ValueError):
            return swap._replace(new=swap.seen or swap.new)  # the analysis reports it
        rows = shortfall(saved, rebuilt, swap.entry.definition.window_ms, now_ms())
        if not len(rows):
            return swap
        trials = (swap.new.carried or 0) + round(rows.amounts[:, IMPRESSIONS].sum())
        return swap._replace(new=replace(swap.new, carried=trials), rows=ledger.to_bytes(rows))

    def _save(
        self, entries: list[Entry], stored: dict[str, Receipt], receipts: dict[str, Receipt]
    ) -> None:
        if not (due := self._due(entries)):
            return
        # Before the ledgers, which then hold at least this much.
        partitions = self._services.surveyor.latest.partitions
        read_to_ms = min(now_ms(), *read_clocks(self._store, partitions).values())
        shards = read_progress(self._store)
        fingerprints = ledger.read_fingerprints(self._store, due)
        due_s = time.monotonic() + max(_SHORTEST_INTERVAL_S, len(entries) / _SAVES_PER_S)
        changed = [
            e
            for e in due
            if not self.of(e) or fingerprints[e.name] != self._looks[e.name].fingerprint
        ]
        made, swaps = {}, []
        for entry, rows in zip(changed, ledger.read_ledgers(self._store, changed), strict=True):
            old = receipts[entry.name]
            level = shards[self._store.shard_of(entry)][0].is_level(entry.number)
            new = replace(old, serial=old.serial + 1, read_to_ms=read_to_ms if level else 0)
            with suppress(ArithmeticError, ValueError):  # the analysis reports broken counts
                made[entry.name] = self._evidence(entry, new, rows)
                swaps.append(Swap(entry, stored.get(entry.name), new))
        # The swap fails if Redis lost the ledger while it was being read.
        for swap in swap_receipts(self._store, swaps):
            self._saved[swap.entry.name] = made[swap.entry.name]
        self._looks |= {entry.name: _Look(due_s, fingerprints[entry.name]) for entry in due}

    def _due(self, entries: list[Entry]) -> list[Entry]:
        """Those that have waited longest."""
        dues_s = {e.name: self._looks.setdefault(e.name, _Look()).due_s for e in entries}
        now_s, due, arms = time.monotonic(), [], 0
        for entry in sorted(entries, key=lambda each: dues_s[each.name]):
            if dues_s[entry.name] > now_s or arms >= _ARMS_PER_STEP:
                break
            due.append(entry)
            arms += len(entry.slots)
        return due

    def _evidence(self, entry: Entry, receipt: Receipt, rows: bytes) -> Evidence:
        old, topic_ids = self.of(entry), self._services.surveyor.latest.topic_ids
        grid, packed = condensed(ledger.to_counts(rows), old.grid if old else Grid(), now_ms())
        topic_ids = topic_ids | (old.topic_ids if old else {})
        return Evidence(entry.number, receipt.serial, receipt.read_to_ms, topic_ids, grid, packed)


def _kafka_has_the_rest(
    entry: Entry, kept: Receipt, starts: dict[str, int], offset_at: Callable[[str, int, int], int]
) -> bool:
    """Whether every record that Redis lost is still there. A wrong no adds next to nothing."""
    return all(
        start <= entry.since.get(partition, (0, ""))[0]
        or (kept.read_to_ms and offset_at(partition, kept.read_to_ms, start) > start)
        for partition, start in starts.items()
    )
