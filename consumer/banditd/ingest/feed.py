"""Takes live records to the shards' logs. A feed lasts from one resumption to the next."""

from itertools import chain

from banditd.clock import now_ms
from banditd.events.reader import Reader
from banditd.ingest.clocks import Clocks
from banditd.ingest.dead_letters import DeadLetters
from banditd.ingest.readers import Readers
from banditd.kafka.source import Position, Run
from banditd.services import Services
from banditd.store import log
from banditd.store.checkpoints import Checkpoint, Checkpoints
from banditd.store.shards import Shards


class Feed:
    def __init__(
        self,
        services: Services,
        shards: Shards,
        checkpoints: list[Checkpoints],
        topic_ids: dict[str, str],
        clocks: Clocks,
        dead_letters: DeadLetters,
    ) -> None:
        """`topic_ids` is by partition, and names those that are read."""
        self._services, self._shards, self._dead_letters = services, shards, dead_letters
        self._checkpoints = checkpoints  # what Redis holds, shard by shard
        self._readers = Readers(services, shards.catalog.counted, topic_ids)
        self.topic_ids, self.clocks = topic_ids, clocks

    def follow(self, shards: Shards, checkpoints: list[Checkpoints]) -> bool:
        """Goes on under other experiments, unless Redis has lost some of what it was sent."""
        for known, stored in zip(self._checkpoints, checkpoints, strict=True):
            for partition in self.topic_ids.keys() & known.keys():
                old, new = known[partition], stored.get(partition)
                if not new or new.offset < old.offset or new.topic_id != old.topic_id:
                    return False
        self._shards, self._checkpoints = shards, checkpoints
        self._readers = Readers(
            self._services, shards.catalog.counted, self.topic_ids, self._readers
        )
        return True

    def take(self, runs: list[Run]) -> None:
        # Reading resumes at the lowest shard's checkpoint, so others may have had some records.
        if all(all(self._lacks(run)) for run in runs) and (common := self._readers.common_to(runs)):
            self._append(runs, common)
            return
        for run in runs:
            ahead = [
                each[run.partition].offset for each in self._checkpoints if run.partition in each
            ]
            for part, reader in self._readers.split(run, ahead):
                self._append([part], reader)

    def advance(self, positions: dict[str, Position]) -> None:
        """Moves the checkpoints and clocks of quiet partitions."""
        self._send([self._moving(shard, positions) for shard in self._services.store.shards])

    def _append(self, runs: list[Run], reader: Reader) -> None:
        """The same shards must lack all of the runs."""
        records = list(chain.from_iterable(run.records for run in runs))
        batch = reader.read(records)
        self._dead_letters.send(records, batch.faults, self.topic_ids)
        for run in runs:
            self.clocks.observe(run.partition, run.records, now_ms())
        positions = {run.partition: run.end for run in runs}
        lacking = self._lacks(runs[0])
        calls = [self._moving(shard, positions) for shard, lacks in enumerate(lacking) if lacks]
        arrived_ms = min(now_ms(), *(run.records[0].timestamp()[1] for run in runs))
        for call in calls:
            call.rows, call.arrived_ms = self._shards.share(call.shard, batch.rows), arrived_ms
            if call.shard == 0:
                call.outcomes = batch.uncounted
        self._send(calls)

    def _lacks(self, run: Run) -> list[bool]:
        """For each shard, whether it has yet to get the run."""
        stored = (shard.get(run.partition) for shard in self._checkpoints)
        return [
            checkpoint is None or checkpoint.offset <= run.first_offset for checkpoint in stored
        ]

    def _moving(self, shard: int, positions: dict[str, Position]) -> log.Append:
        call, survey = log.Append(shard), self._services.surveyor.latest
        for partition, position in positions.items():
            old = self._checkpoints[shard].get(partition)
            new = Checkpoint(*position, self.topic_ids[partition])
            call.checkpoints[partition] = old, old if old and old.offset >= new.offset else new
            call.clocks[partition] = self.clocks.at(partition, position[0], survey)
        call.event_ms = self.clocks.event_ms
        return call

    def _send(self, calls: list[log.Append]) -> None:
        log.append(self._services.store, self._shards.catalog.counting_revision, calls)
        for call in calls:
            self._checkpoints[call.shard] |= {p: new for p, (_, new) in call.checkpoints.items()}
