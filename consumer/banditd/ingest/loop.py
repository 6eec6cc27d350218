"""The ingest loop: poll, read, dead-letter, count.

Whatever goes wrong has one cure: stop, ask Redis where counting stands, and read on from there.
"""

import logging
import time
from functools import partial
from threading import Event

from confluent_kafka import KafkaException, Message

from banditd.clock import now_ms
from banditd.errors import Unavailable
from banditd.events.fields import Faults
from banditd.events.reader import Reader
from banditd.experiments.catalog import Catalog
from banditd.ingest.calls import Planner
from banditd.ingest.clocks import Clocks
from banditd.ingest.pacing import Pacer
from banditd.ingest.resumption import Resumption, announce, plan_resumptions
from banditd.ingest.writer import Superseded, Writer
from banditd.kafka.cluster import locate, partition_name
from banditd.kafka.outbox import Outbox
from banditd.kafka.source import Position, Source, position_after
from banditd.services import Services
from banditd.store.catalog import sync_catalog
from banditd.store.ingest import Packer
from banditd.store.progress import read_checkpoints, read_clocks, register_partitions

log = logging.getLogger(__name__)

_TICK_S = 0.5
_RETRY_S = 1


class Ingest:
    def __init__(self, services: Services, catalog: Catalog) -> None:
        config = services.config
        self._services = services
        self._vitals = services.vitals
        self._source = Source(config.kafka)
        self._dead_letters = Outbox(config.kafka, config.dead_letters_topic, self._vitals.unwritten)
        self._dead_lettered: dict[tuple[str, str], int] = {}
        self._writer = Writer(services.store)
        self._clocks = Clocks(now_ms())
        self._plans: dict[str, Resumption] = {}
        self._positions: dict[str, Position] = {}
        self._partitions: list[str] = []
        self._next_tick_s = self._next_try_s = 0.0
        self._catalog = catalog

    def run(self, stop: Event) -> None:
        try:
            while not stop.is_set():
                self._step()
            if self._source.placed:
                self._tick()
                self._writer.drain()
                self._source.commit(self._vitals.offsets, wait=True)
        except (Superseded, Unavailable) as error:
            log.info("the last batch is left for the next reader: %s", error)
        finally:
            self._dead_letters.flush()
            self._source.close()

    def _step(self) -> None:
        try:
            if not self._source.placed and time.monotonic() >= self._next_try_s:
                self._resume()
            if messages := self._source.poll():
                self._count(messages)
            if self._source.placed and time.monotonic() >= self._next_tick_s:
                self._tick()
            if self._source.placed:
                clocks = self._clocks.of(self._positions)
                self._source.defer(
                    self._pacer.too_far_ahead(clocks, now_ms(), flowing=bool(messages))
                )
        except Superseded as error:
            log.info("%s; resuming from them", error)
            self._source.stop_reading()
        except (Unavailable, KafkaException) as error:
            log.warning("counting waits: %s", error)
            self._vitals.counting = False
            self._next_try_s = time.monotonic() + _RETRY_S
            self._source.stop_reading()

    def _count(self, messages: list[Message]) -> None:
        with self._vitals.batch_seconds.time():
            batch = self._reader.read(messages)
            # Dead letters go before the checkpoint, so a crash repeats them and loses none.
            self._dead_letter(messages, batch.faults)
            survey = self._services.surveyor.latest
            for calls in self._planner.count(messages, batch, survey, self._cap_ms(), now_ms()):
                self._writer.submit(calls)
        self._vitals.records.inc(len(messages))

    def _dead_letter(self, messages: list[Message], faults: Faults) -> None:
        for position in sorted(faults):
            message = messages[position]
            partition = partition_name(message.topic(), message.partition())
            offset, log_id = position_after(message)[0], self._planner.topic_ids[partition]
            # A batch is read again and again while Redis is full.
            if offset > self._dead_lettered.get((partition, log_id), 0):
                self._dead_lettered[partition, log_id] = offset
                self._dead_letters.send_dead_letter(message, faults[position])
        if faults:
            self._dead_letters.flush()

    def _tick(self) -> None:
        self._next_tick_s = time.monotonic() + _TICK_S
        self._dead_letters.poll()
        survey = self._services.surveyor.latest
        for partition, position in self._source.positions().items():
            self._positions[partition] = max(position, self._positions[partition])
        offsets = {partition: offset for partition, (offset, _) in self._positions.items()}
        calls = self._planner.tick(self._positions, survey, self._cap_ms())
        self._writer.submit(calls, then=partial(self._counted, offsets))
        recreated = any(
            survey.topic_ids[locate(partition).topic] != topic_id
            for partition, topic_id in self._planner.topic_ids.items()
        )
        if recreated or survey.partitions != self._partitions or self._held_can_go_on():
            self._source.stop_reading()

    def _counted(self, offsets: dict[str, int]) -> None:
        self._vitals.counting, self._vitals.offsets = True, offsets
        self._source.commit(offsets)

    def _held_can_go_on(self) -> bool:
        held = self._source.owned - self._positions.keys()
        if not held:
            return False
        shards = read_checkpoints(self._services.store)
        plans = plan_resumptions(self._services.cluster, sorted(held), shards)
        return any(plan != self._plans.get(partition) for partition, plan in plans.items())

    def _resume(self) -> None:
        services, store = self._services, self._services.store
        self._writer.reset()
        self._catalog = sync_catalog(store, self._catalog)
        self._partitions = services.surveyor.latest.partitions
        register_partitions(store, self._partitions)
        # Clocks before checkpoints: if another writer comes between, they are only too early.
        self._clocks.reset(read_clocks(store, [*self._source.owned]))
        shards = read_checkpoints(store)
        self._plans = plan_resumptions(services.cluster, sorted(self._source.owned), shards)
        for partition, plan in self._plans.items():
            announce(
                store, partition, plan, counted_before=bool(self._vitals.offsets.get(partition))
            )
        starts = {partition: plan.start for partition, plan in self._plans.items() if not plan.gap}
        topic_ids = {partition: start.topic_id for partition, start in starts.items()}
        self._vitals.halted = len(self._plans) - len(starts)
        self._positions = {p: (start.offset, start.leader_epoch) for p, start in starts.items()}
        self._vitals.offsets = {partition: start.offset for partition, start in starts.items()}
        self._reader = Reader(services.config.events, services.fields, self._catalog.live)
        self._planner = Planner(Packer(store, self._catalog), shards, topic_ids, self._clocks)
        self._pacer = Pacer(self._catalog.memories_ms)
        self._source.place(self._positions)
        self._next_tick_s = 0

    def _cap_ms(self) -> int:
        return self._clocks.expiry_cap_ms(max(self._catalog.memories_ms, default=0), now_ms())
