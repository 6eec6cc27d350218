"""Reads earlier records for experiments that were not known when those records passed.

That is how `starts` and `banditd recount` get their history. Its progress is stored with the rows,
as live checkpoints are, so it goes on after a crash.
"""

import logging
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from banditd.errors import Unavailable
from banditd.experiments.entry import Entry
from banditd.ingest.dead_letters import DeadLetters
from banditd.ingest.losses import reaches_back
from banditd.ingest.readers import Readers, first_offset
from banditd.kafka.cluster import locate
from banditd.kafka.source import Run, Source
from banditd.services import Services
from banditd.store import log as shard_log
from banditd.store.checkpoints import Checkpoints, Coverage, Job, read_coverage
from banditd.store.notices import set_notice
from banditd.store.origins import note_history
from banditd.store.shards import Shards

log = logging.getLogger(__name__)

_EARLY_STAMP_MS = 3_600_000  # how long before its own time a record may have been stamped
# The first reading dealt with the other faults, which are the same for every experiment.
_OWN_FAULTS = {"missing_arm", "unknown_arm", "bad_unit_id", "bad_timestamp", "bad_value"}


class HistoryReader:
    """Like a feed, it lasts from one resumption to the next."""

    def __init__(
        self,
        services: Services,
        shards: Shards,
        topic_ids: dict[str, str],
        dead_letters: DeadLetters,
    ) -> None:
        self._services, self._shards, self._dead_letters = services, shards, dead_letters
        self._topic_ids = topic_ids
        self._give_up_removed_topics()
        self._coverage = [
            {partition: stored.get(partition, Coverage()) for partition in topic_ids}
            for stored in read_coverage(services.store)
        ]
        self._source: Source | None = None
        self._reading: dict[str, tuple[int, Readers]] = {}  # by partition: the job's shard

    @property
    def pending(self) -> bool:
        return any(each.jobs for shard in self._coverage for each in shard.values())

    def is_due(self) -> bool:
        """History gives way to the join, or live rows would wait in the log behind it."""
        return self.pending and not shard_log.is_join_behind(self._services.store)

    def plan(self, checkpoints: list[Checkpoints]) -> None:
        """Call it before any live record is appended: the checkpoints are where history ends."""
        last = self._shards.catalog.last_number
        calls = [shard_log.Append(shard) for shard in self._services.store.shards]
        for call, coverage, reached in zip(calls, self._coverage, checkpoints, strict=True):
            for partition, old in coverage.items():
                end = reached[partition].offset if partition in reached else 0
                entries = self._shards.entries[call.shard] if end else []
                late = [each for each in entries if each.number > old.number and not each.format_1]
                # `skip-lost` may have moved the checkpoint back, below a job's end.
                begun = [replace(j, end=min(j.end, end)) for j in old.jobs if j.offset < end]
                jobs = (*begun, *self._jobs(late, partition, end))
                call.coverage[partition] = old, Coverage(max(last, old.number), jobs)
        self._send(calls)

    def verify(self) -> None:
        """Redis may have gone back to before the plan, and no checkpoint would show it."""
        shards = enumerate(self._coverage)
        self._send(
            [shard_log.Append(s, coverage={p: (c, c) for p, c in by.items()}) for s, by in shards]
        )

    def step(self) -> None:
        if not self.pending:
            return
        source = self._source = self._source or self._open()
        runs = source.poll()
        if source.placed:  # if not, records were dropped, and its positions are past them
            for run in runs:
                self._take(run)
            # A job can end in transaction markers, which are never delivered.
            for partition, (offset, _) in source.positions().items():
                if partition in self._reading and offset >= self._job(partition).end:
                    self._send([self._advancing(partition, offset)])
            source.defer(source.owned - self._reading.keys())
        if not (source.placed and self._reading):
            self.close()

    def close(self) -> None:
        if self._source:
            self._source.close()
            self._source = None

    def _give_up_removed_topics(self) -> None:
        """Nobody would do their jobs, and weights would hold for ever."""
        store, topics = self._services.store, self._services.config.kafka.topic_list
        calls = [
            shard_log.Append(shard, coverage={partition: (old, replace(old, jobs=()))})
            for shard, coverage in enumerate(read_coverage(store))
            for partition, old in coverage.items()
            if old.jobs and locate(partition).topic not in topics
        ]
        shard_log.append(store, self._shards.catalog.counting_revision, calls)

    def _jobs(self, entries: list[Entry], partition: str, end: int) -> Iterator[Job]:
        topic_id = self._topic_ids[partition]
        # Most begin where reading stands, and Kafka need not be asked about those.
        entries = [e for e in entries if first_offset(e, partition, topic_id) < end or e.outgoing]
        if not entries:
            return
        kept_from = self._services.cluster.starts([partition]).get(partition)
        if kept_from is None:
            raise Unavailable(f"{partition} has no leader")
        starts = {each.number: self._start(each, partition, kept_from, end) for each in entries}
        if starts := {number: start for number, start in starts.items() if start < end}:
            yield Job(tuple(starts), min(starts.values()), min(starts.values()), end)

    def _start(self, entry: Entry, partition: str, kept_from: int, end: int) -> int:
        cluster, definition = self._services.cluster, entry.definition
        topic_id = self._topic_ids[partition]
        if starts_ms := definition.starts_ms:
            earliest_ms = max(starts_ms - definition.clock_skew_ms - _EARLY_STAMP_MS, 0)
            start = cluster.offset_at(partition, earliest_ms, end)
            whole = not kept_from or reaches_back(cluster, partition, kept_from, starts_ms)
        else:
            start = first_offset(entry, partition, topic_id)
            whole = start >= kept_from
        if not whole:
            self._say_cut_short([entry], partition, kept_from)
        start = max(start, kept_from)
        if starts_ms or entry.outgoing or not whole:
            note_history(self._services.store, entry, partition, start, topic_id)
        return start

    def _open(self) -> Source:
        """A consumer for one job of each partition. A reused one might report old positions."""
        self._reading, starts = {}, {}
        due = {p for coverage in self._coverage for p in coverage if coverage[p].jobs}
        # A question about a partition with no leader would hold up the others until it timed out.
        led = due & self._services.surveyor.latest.ends.keys()
        kept_from = self._services.cluster.starts(sorted(led))
        for shard, coverage in enumerate(self._coverage):
            for partition in [p for p in coverage if coverage[p].jobs and p not in starts]:
                job = coverage[partition].jobs[0]
                entries = [e for e in self._shards.entries[shard] if e.number in job.numbers]
                readers = Readers(self._services, entries, {partition: self._topic_ids[partition]})
                self._reading[partition] = shard, readers
                starts[partition] = max(job.offset, kept_from.get(partition, 0))
                if starts[partition] > job.offset:
                    self._say_cut_short(entries, partition, starts[partition])
                if not entries:  # they have been deleted
                    starts[partition] = job.end
        self._send([self._advancing(partition, offset) for partition, offset in starts.items()])
        source = Source(self._services.config)
        source.read_only({partition: (starts[partition], -1) for partition in self._reading})
        return source

    def _take(self, run: Run) -> None:
        if run.partition not in self._reading:
            return
        (shard, readers), job = self._reading[run.partition], self._job(run.partition)
        recount = all(e.outgoing for e in self._shards.entries[shard] if e.number in job.numbers)
        for part, reader in readers.split(run, [job.end]):
            if part.first_offset >= job.end:
                break
            batch = reader.read(part.records)
            faults = {
                i: f for i, f in batch.faults.items() if f.reason in _OWN_FAULTS and not recount
            }
            self._dead_letters.send(part.records, faults, {run.partition: str(job.numbers)})
            call = self._advancing(run.partition, part.end[0])
            call.rows, call.outcomes = batch.rows, Counter(f.reason for f in faults.values())
            self._send([call])

    def _job(self, partition: str) -> Job:
        return self._coverage[self._reading[partition][0]][partition].jobs[0]

    def _advancing(self, partition: str, offset: int) -> shard_log.Append:
        shard = self._reading[partition][0]
        old = self._coverage[shard][partition]
        job, *others = old.jobs
        if offset < job.end:
            others.insert(0, replace(job, offset=offset))
        else:
            del self._reading[partition]
        return shard_log.Append(
            shard, coverage={partition: (old, replace(old, jobs=tuple(others)))}
        )

    def _send(self, calls: list[shard_log.Append]) -> None:
        shard_log.append(self._services.store, self._shards.catalog.counting_revision, calls)
        for call in calls:
            self._coverage[call.shard] |= {p: new for p, (_, new) in call.coverage.items()}

    def _say_cut_short(self, entries: list[Entry], partition: str, offset: int) -> None:
        for entry in entries:
            text = (
                f"{entry.name} lacks the first part of its history: retention had removed it from"
                f" {partition.rpartition(':')[0]}, so its counts are partial."
            )
            log.warning("%s (%s now starts at offset %d)", text, partition, offset)
            set_notice(self._services.store, f"history {entry.name}", text)
