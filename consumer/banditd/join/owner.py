"""A shard's owner: it keeps the shard's rows in memory, joins the log, and adds to the counts."""

import logging
from collections import Counter
from functools import partial

from msgspec.structs import replace

from banditd.clock import now_ms
from banditd.counting.counts import Tally
from banditd.counting.join import difference, prepare
from banditd.counting.people import People
from banditd.counting.rows import Rows
from banditd.counting.rules import Rules
from banditd.errors import Superseded
from banditd.join.snapshots import Snapshots
from banditd.store import format1, ledger
from banditd.store.connection import Store
from banditd.store.log import Tail, read_log
from banditd.store.owned import Deposed, OwnedShard
from banditd.store.progress import Progress
from banditd.store.shards import Shards
from banditd_schemas.limits import MAX_LATENESS_MS

log = logging.getLogger(__name__)


class Owner:
    """Each method does a little and returns, so that shards and snapshots take turns."""

    def __init__(self, store: Store, shard: int, shards: Shards) -> None:
        self._store, self._shard = store, shard
        self._units = format1.Units(store, shard, shards.entries[shard])
        self._stored = OwnedShard(store, shard, shards.catalog.counting_revision)
        self._unmoved = [entry for entry in shards.entries[shard] if entry.format_1]
        self._unloaded = list(self._stored.snapshot.slices)
        self._replayed = self._stored.snapshot.trimmed
        self._watermark_ms = 0
        self.people = People()
        self._snapshots = Snapshots(self._stored, self.people)

    @property
    def loading(self) -> bool:
        return bool(
            self._unloaded or self._unmoved or self._replayed < self._stored.progress.joined
        )

    def join(self, shards: Shards, spare_bytes: int) -> bool:
        """Loads or counts some more. Returns whether more is waiting."""
        self._stored.confirm()
        if spare_bytes <= 0:
            self._hold_back()
            return False
        if self.loading:
            self._load(shards.rules[self._shard])
            return True
        return self._count(shards, spare_bytes)

    def snapshot(self, shards: Shards) -> bool:
        """Stores some more of a snapshot, if one is due. Returns whether more is waiting."""
        self._stored.confirm()
        if self.loading:
            return False
        rules = shards.rules[self._shard]
        # No one clock can hasten this: every partition, and the records themselves, must agree.
        horizon_ms = min(self._watermark_ms, now_ms()) - MAX_LATENESS_MS
        if self._units.tables:
            self._retire_units(rules)
        return self._snapshots.step(rules, horizon_ms)

    def _count(self, shards: Shards, spare_bytes: int) -> bool:
        rules, before = shards.rules[self._shard], self._stored.progress
        tail = read_log(self._store, self._shard, before.joined)
        if tail.head < before.joined or (tail.head > before.joined and not tail.entries):
            raise Deposed
        if tail.counting_revision != shards.catalog.counting_revision:
            raise Superseded("Redis has other experiments than expected")
        after = replace(before, joined=before.joined + tail.entries, spare_bytes=spare_bytes)
        if after.joined == tail.head:
            after = _level_with(tail, after)
        if after != before:
            new = self._prepared(tail, rules)
            change = difference(self.people, new, rules, now_ms()) if len(new) else Tally()
            after = replace(after, remembered_bytes=self.people.nbytes + new.nbytes)
            self._stored.count(tail, change, after, then=partial(self._remember, tail, new, rules))
        self._watermark_ms = tail.watermark_ms
        return after.joined < tail.head

    def _load(self, rules: Rules) -> None:
        if self._unmoved:
            self._move_ledger()
        elif self._unloaded:
            self.people.add_slice(rules.relevant(self._stored.read_slice(self._unloaded[-1])))
            self._unloaded.pop()
        else:
            tail = read_log(self._store, self._shard, self._replayed, self._stored.progress.joined)
            if not tail.entries:
                raise Deposed
            self._remember(tail, self._prepared(tail, rules), rules)
        if not self.loading:
            log.info("shard %d is loaded: %d rows", self._shard, len(self.people))

    def _prepared(self, tail: Tail, rules: Rules) -> Rows:
        new = prepare(self.people, tail.rows, rules, tail.arrived_ms)
        recalled = rules.relevant(self._units.recall(new))
        self.people.add(recalled, rules)
        return format1.with_resends_known(new, recalled)

    def _remember(self, tail: Tail, new: Rows, rules: Rules) -> None:
        self.people.add(new, rules)
        self._replayed += tail.entries
        self._snapshots.note(len(new), tail.entries)

    def _hold_back(self) -> None:
        """With no join, the log fills, and then every replica stops reading."""
        log.warning("counting waits: this replica has reached its memory budget")
        if self._stored.progress.spare_bytes != 0:
            self._stored.commit([], replace(self._stored.progress, spare_bytes=0))

    def _move_ledger(self) -> None:
        entry = self._unmoved[-1]
        for counts in format1.read_ledgers(self._store, [entry]).values():
            move = ("APPEND", ledger.ledger_key(self._store, entry), ledger.to_bytes(counts))
            self._stored.commit([move, ("UNLINK", format1.ledger_key(self._store, entry))])
        self._unmoved.pop()

    def _retire_units(self, rules: Rules) -> None:
        snapshot = self._stored.snapshot
        if not snapshot.format_1_until_ms:
            until_ms = now_ms() + rules.longest_silence_ms
            begun = replace(snapshot, format_1_until_ms=until_ms)
            self._stored.commit(self._units.waiting_moved(), snapshot=begun)
        # By then every unit that was recalled is in a slice, and no other can be reached.
        elif snapshot.horizon_ms > snapshot.format_1_until_ms:
            self._stored.commit(self._units.removal(), then=self._units.tables.clear)


def _level_with(tail: Tail, progress: Progress) -> Progress:
    """All that was appended when the tail was read is counted, so its clocks hold for counts."""
    read, records = Counter[int](), Counter[int]()
    for job in (job for coverage in tail.coverage.values() for job in coverage.jobs):
        for number in job.numbers:
            read[number] += job.offset - job.start
            records[number] += job.end - job.start
    covered = (tail.coverage[p].number if p in tail.coverage else 0 for p in tail.clocks)
    return replace(
        progress,
        clocks=tail.clocks,
        covered=min(covered, default=0),
        history={number: (read[number], records[number]) for number in records},
    )
