"""Cuts a batch into Lua calls: one per shard for each slice that is short enough for Redis."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from confluent_kafka import Message

from banditd.events.reader import Batch
from banditd.events.routes import CONVERSION
from banditd.ingest.clocks import Clocks
from banditd.kafka.source import Position, Run, position_after, runs_of
from banditd.kafka.survey import Survey
from banditd.model.counts import Ints, Mask
from banditd.store.connection import Command
from banditd.store.ingest import Events, Move, Packer
from banditd.store.progress import Checkpoint, Checkpoints

# A script blocks Redis for everyone. This much work takes it 2 to 6 ms, and several times that
# while a table doubles and every insert touches a fresh page.
_WORK_PER_CALL = 1500
_CONVERSION_WORK = 3
_LONG_RUN = 500


# Commands that move the stored checkpoints to where `Planner.shards` already has them.
# One that is refused answers 0.
Calls = list[Command]


@dataclass
class Planner:
    packer: Packer
    shards: list[Checkpoints]  # what Redis will hold once every planned call has run
    topic_ids: dict[str, str]  # by partition
    clocks: Clocks

    def count(
        self, messages: list[Message], batch: Batch, survey: Survey, cap_ms: int, now_ms: int
    ) -> Iterator[Calls]:
        """Lazily, since one conversion can fan out to every experiment."""
        runs = list(runs_of(messages))
        fresh = [self._unseen(shard, messages, runs) for shard in self.shards]
        for start, stop in pairwise(_cuts(batch, runs)):
            positions, arrived_ms = {}, 0
            for run in runs:
                low, high = max(run.start, start), min(run.stop, stop)
                if low < high:
                    part = messages[low:high]
                    arrived_ms = max(arrived_ms, self.clocks.observe(run.partition, part, now_ms))
                    positions[run.partition] = position_after(part[-1])
            records, experiments = batch.expand(np.arange(start, stop))
            homes = self.packer.shard_of[experiments]
            calls = []
            for shard, unseen in enumerate(fresh):
                own = (homes == shard) & unseen[records]
                events = Events(batch, records[own], experiments[own], arrived_ms)
                skipped = _skipped(batch, unseen, start, stop) if shard == 0 else {}
                moves = self._advance(shard, positions, survey)
                calls += self.packer.commands(shard, events, moves, skipped, cap_ms)
            yield calls

    def tick(self, positions: dict[str, Position], survey: Survey, cap_ms: int) -> Calls:
        """Moves the clocks of quiet partitions, and lets expiry go on without traffic."""
        calls = []
        for shard in range(len(self.shards)):
            moves = self._advance(shard, positions, survey)
            calls += self.packer.commands(shard, None, moves, {}, cap_ms)
        return calls

    def _advance(self, shard: int, positions: dict[str, Position], survey: Survey) -> list[Move]:
        moves = []
        for partition, position in positions.items():
            old = self.shards[shard].get(partition)
            new = Checkpoint(*position, self.topic_ids[partition])
            if old and old.offset >= new.offset:
                new = old
            self.shards[shard][partition] = new
            clock_ms = self.clocks.at(partition, position[0], survey)
            moves.append((partition, old.encode() if old else "", new.encode(), clock_ms))
        return moves

    @staticmethod
    def _unseen(shard: Checkpoints, messages: list[Message], runs: list[Run]) -> Mask:
        """Reading resumes at the lowest shard's checkpoint, so others may have had some records."""
        unseen = np.ones(len(messages), dtype=bool)
        for partition, start, stop in runs:
            if partition in shard and position_after(messages[start])[0] <= shard[partition].offset:
                offsets = np.array([message.offset() for message in messages[start:stop]])
                unseen[start:stop] = offsets >= shard[partition].offset
        return unseen


def _cuts(batch: Batch, runs: list[Run]) -> list[int]:
    work: Ints = (batch.fan_out * np.where(batch.arm == CONVERSION, _CONVERSION_WORK, 1)).cumsum()
    # In a backlog, runs are long and far apart in time, and a call's units all expire together.
    ends = {end for _, start, stop in runs if stop - start >= _LONG_RUN for end in (start, stop)}
    cuts = [0]
    for end in sorted(ends - {0} | {len(work)}):
        start = cuts[-1]
        done = work[start:end] - (work[start - 1] if start else 0)
        size = done[-1] // (done[-1] // _WORK_PER_CALL + 1) + 1  # even slices
        cuts += [*(np.flatnonzero(np.diff(done // size)) + start + 1).tolist(), end]
    return cuts


def _skipped(batch: Batch, unseen: Mask, start: int, stop: int) -> dict[str, int]:
    faults = batch.faults.items()
    reasons = Counter(fault.reason for i, fault in faults if start <= i < stop and unseen[i])
    return {**reasons, "ignored": int((batch.ignored & unseen)[start:stop].sum())}
