"""The ingest loop: poll, read, dead-letter, and append to the shards' logs.

Whatever goes wrong has one cure: stop, ask Redis where counting stands, and read on from there.
"""

import logging
import time
from dataclasses import dataclass, field
from threading import Event

from confluent_kafka import KafkaException

from banditd.clock import now_ms
from banditd.errors import Superseded, Unavailable
from banditd.experiments.catalog import Catalog
from banditd.ingest.clocks import Clocks
from banditd.ingest.dead_letters import DeadLetters
from banditd.ingest.feed import Feed
from banditd.ingest.history import History
from banditd.ingest.joiner import Joiner
from banditd.ingest.pacing import Pacer
from banditd.ingest.resumption import Resumption, announce, plan_resumptions
from banditd.ingest.shards import Shards
from banditd.kafka.cluster import locate
from banditd.kafka.source import Position, Source
from banditd.services import Services
from banditd.store.catalog import sync_catalog
from banditd.store.checkpoints import read_appended_clocks, read_checkpoints, register_partitions

log = logging.getLogger(__name__)

_TICK_S = 0.5
_RETRY_S = 1


@dataclass
class _Reading:
    """All that holds from one resumption to the next."""

    feed: Feed
    history: History
    partitions: list[str]  # of all replicas
    plans: dict[str, Resumption]
    positions: dict[str, Position]  # of the partitions that are read; the others are halted
    pacer: Pacer = field(default_factory=Pacer)
    others_clocks: list[int] = field(default_factory=list)
    next_tick_s: float = 0


class Ingest:
    def __init__(self, services: Services, catalog: Catalog, joiner: Joiner) -> None:
        self._services = services
        self._vitals = services.vitals
        self._source = Source(services.config.kafka)
        self._source.join_group()
        self._dead_letters = DeadLetters(services)
        self._joiner = joiner
        self._shards = Shards(services.store, catalog)
        self._reading: _Reading | None = None
        self._next_try_s = 0.0

    def run(self, stop: Event) -> None:
        try:
            while not stop.is_set():
                self._step()
            if self._reading and self._source.placed:
                self._tick(self._reading)
                self._source.commit(self._vitals.offsets, wait=True)
        except (Superseded, Unavailable) as error:
            log.info("the last batch is left for the next reader: %s", error)
        finally:
            self._dead_letters.outbox.flush()
            self._end_reading()
            self._joiner.stop()  # before its shards go to others
            self._source.close()

    def _step(self) -> None:
        try:
            self._read()
        except Superseded as error:
            log.info("%s; resuming from them", error)
            self._source.stop_reading()
        except (Unavailable, KafkaException) as error:
            log.warning("counting waits: %s", error)
            self._vitals.counting = False
            self._next_try_s = time.monotonic() + _RETRY_S
            self._source.stop_reading()
        partitions = self._services.surveyor.latest.partitions
        self._joiner.own(self._services.store.shards, partitions, self._source.owned)

    def _read(self) -> None:
        if not self._source.placed and time.monotonic() >= self._next_try_s:
            self._end_reading()
            self._reading = self._resume()
        reading = self._reading if self._source.placed else None
        in_history = reading is not None and reading.history.pending
        messages = self._source.poll(wait=not in_history)
        if not (reading and self._source.placed):
            return
        if messages:
            with self._vitals.batch_seconds.time():
                reading.feed.take(messages)
            self._vitals.records.inc(len(messages))
        clocks = reading.feed.clocks.of(reading.positions)
        self._source.defer(reading.pacer.too_far_ahead(clocks, reading.others_clocks, now_ms()))
        if in_history:
            reading.history.step()
        if time.monotonic() >= reading.next_tick_s:
            self._tick(reading)

    def _tick(self, reading: _Reading) -> None:
        reading.next_tick_s = time.monotonic() + _TICK_S
        self._dead_letters.outbox.poll()
        for partition, position in self._source.positions().items():
            reading.positions[partition] = max(position, reading.positions[partition])
        reading.feed.tick(reading.positions)
        reading.history.verify()
        offsets = {partition: offset for partition, (offset, _) in reading.positions.items()}
        self._vitals.counting, self._vitals.offsets = True, offsets
        self._source.commit(offsets)

        clocks = read_appended_clocks(self._services.store, reading.partitions)
        reading.others_clocks = [clocks[p] for p in clocks.keys() - reading.positions.keys()]
        survey = self._services.surveyor.latest
        recreated = any(
            survey.topic_ids[locate(partition).topic] != topic_id
            for partition, topic_id in reading.feed.topic_ids.items()
        )
        if recreated or survey.partitions != reading.partitions or self._held_can_go_on(reading):
            self._source.stop_reading()

    def _held_can_go_on(self, reading: _Reading) -> bool:
        held = self._source.owned - reading.positions.keys()
        if not held:
            return False
        checkpoints = read_checkpoints(self._services.store)
        plans = plan_resumptions(self._services.cluster, sorted(held), checkpoints)
        return any(plan != reading.plans.get(partition) for partition, plan in plans.items())

    def _resume(self) -> _Reading:
        services, store = self._services, self._services.store
        catalog = sync_catalog(store, self._shards.catalog)
        if catalog is not self._shards.catalog:
            self._shards = Shards(store, catalog)
        partitions = services.surveyor.latest.partitions
        register_partitions(store, partitions)
        # Clocks before checkpoints: if another writer comes between, they are only too early.
        clocks = Clocks(read_appended_clocks(store, sorted({*partitions, *self._source.owned})))
        checkpoints = read_checkpoints(store)
        plans = plan_resumptions(services.cluster, sorted(self._source.owned), checkpoints)
        for partition, plan in plans.items():
            counted_before = bool(self._vitals.offsets.get(partition))
            announce(store, partition, plan, counted_before=counted_before)
        starts = {partition: plan.start for partition, plan in plans.items() if not plan.gap}
        topic_ids = {partition: start.topic_id for partition, start in starts.items()}
        self._vitals.halted = len(plans) - len(starts)
        self._vitals.offsets = {partition: start.offset for partition, start in starts.items()}

        history = History(services, self._shards, topic_ids, self._dead_letters)
        history.plan(checkpoints)
        feed = Feed(services, self._shards, checkpoints, topic_ids, clocks, self._dead_letters)
        positions = {p: (start.offset, start.leader_epoch) for p, start in starts.items()}
        self._source.place(positions)
        return _Reading(feed, history, partitions, plans, positions)

    def _end_reading(self) -> None:
        if self._reading:
            self._reading.history.close()
            self._reading = None
