"""The ingest loop: poll, read, dead-letter, and append to the shards' logs.

Whatever goes wrong has one cure: stop, ask Redis where counting stands, and read on from there.
"""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from threading import Event

from confluent_kafka import KafkaException

from banditd.clock import latest_credible_ms, now_ms
from banditd.errors import Superseded, Unavailable
from banditd.events.fields import Fields
from banditd.experiments.catalog import Catalog
from banditd.experiments.inputs import Inputs
from banditd.ingest.clocks import Clocks
from banditd.ingest.dead_letters import DeadLetters
from banditd.ingest.feed import Feed
from banditd.ingest.history import HistoryReader
from banditd.ingest.pacing import Pacer
from banditd.ingest.resumption import Resumption, announce, plan_resumptions
from banditd.join.joiner import Joiner
from banditd.kafka.cluster import locate
from banditd.kafka.source import Position, Source
from banditd.services import Services
from banditd.store.catalog import sync_catalog
from banditd.store.checkpoints import read_appended_clocks, read_checkpoints, register_partitions
from banditd.store.notices import set_notice
from banditd.store.origins import note_first_reading
from banditd.store.shards import Shards

log = logging.getLogger(__name__)

_CHECKPOINT_EVERY_S = 0.5
_RETRY_S = 1


@dataclass
class _Reading:
    """All that holds from one resumption to the next."""

    feed: Feed
    history: HistoryReader
    partitions: list[str]  # of all replicas
    plans: dict[str, Resumption]
    positions: dict[str, Position]  # of the partitions that are read; the others are halted
    pacer: Pacer = field(default_factory=Pacer)
    others_clocks: list[int] = field(default_factory=list)
    next_checkpoint_s: float = 0
    held_plans: Future[dict[str, Resumption]] | None = None


class Ingest:
    def __init__(self, services: Services, catalog: Catalog, joiner: Joiner) -> None:
        self._services = services
        self._vitals = services.vitals
        self._source = Source(services.config)
        self._subscribed: tuple[str, ...] = ()
        self._inputs: Inputs | None = None
        self._planner = ThreadPoolExecutor(1)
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
                self._checkpoint(self._reading)
                self._source.commit(self._vitals.offsets, wait=True)
        except (Superseded, Unavailable) as error:
            log.info("the last batch is left for the next reader: %s", error)
        finally:
            self._dead_letters.close()
            self._end_reading()
            self._joiner.stop()  # before its shards go to others
            self._source.close()
            self._planner.shutdown(cancel_futures=True)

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
        in_history = reading is not None and reading.history.is_due()
        runs = self._source.poll(wait=not in_history)
        if not (reading and self._source.placed):
            return
        if runs:
            with self._vitals.batch_seconds.time():
                self._following(reading, lambda: reading.feed.take(runs))
            self._vitals.records.inc(sum(len(run.records) for run in runs))
        clocks = reading.feed.clocks.of(reading.positions)
        self._source.defer(reading.pacer.too_far_ahead(clocks, reading.others_clocks, now_ms()))
        if in_history:
            self._following(reading, lambda: reading.history.step())
        if time.monotonic() >= reading.next_checkpoint_s:
            self._following(reading, lambda: self._checkpoint(reading))

    def _following(self, reading: _Reading, write: Callable[[], None]) -> None:
        """A change to the experiments is taken up on the way, with the consumer left in place."""
        while True:
            try:
                return write()
            except Superseded:
                if not self._follow_experiments(reading):
                    raise

    def _follow_experiments(self, reading: _Reading) -> bool:
        store, old = self._services.store, self._shards.catalog
        catalog = sync_catalog(store, old)
        if catalog.counting_revision == old.counting_revision or catalog.inputs != old.inputs:
            return False
        # `skip-lost` moves checkpoints, and a halted partition is then to be planned again.
        if self._vitals.halted:
            return False
        self._adopt(catalog)
        checkpoints = read_checkpoints(store)
        if not reading.feed.follow(self._shards, checkpoints):
            return False
        reading.history.close()
        topic_ids = reading.feed.topic_ids
        reading.history = HistoryReader(self._services, self._shards, topic_ids, self._dead_letters)
        reading.history.plan(checkpoints)
        return True

    def _checkpoint(self, reading: _Reading) -> None:
        reading.next_checkpoint_s = time.monotonic() + _CHECKPOINT_EVERY_S
        self._dead_letters.poll(time.monotonic())
        for partition, position in self._source.positions().items():
            reading.positions[partition] = max(position, reading.positions[partition])
        reading.feed.advance(reading.positions)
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
        """Kafka is asked on another thread, so that the other partitions never wait for it."""
        if (asked := reading.held_plans) and not asked.done():
            return False
        held = self._led() - reading.positions.keys()
        reading.held_plans = self._planner.submit(self._plan_held, held) if held else None
        plans = asked.result() if asked else {}
        return any(plan != reading.plans.get(partition) for partition, plan in plans.items())

    def _plan_held(self, held: set[str]) -> dict[str, Resumption]:
        try:
            checkpoints = read_checkpoints(self._services.store)
            return plan_resumptions(self._services.cluster, sorted(held), checkpoints)
        except (Unavailable, KafkaException):
            return {}  # they stay held, and are asked about again

    def _led(self) -> set[str]:
        """Our partitions that have a leader. A question about another would only time out."""
        return self._source.owned & self._services.surveyor.latest.ends.keys()

    def _adopt(self, catalog: Catalog) -> None:
        store = self._services.store
        if catalog is not self._shards.catalog:
            self._shards = Shards(store, catalog)
        if catalog.inputs and catalog.inputs != self._inputs:
            self._follow(catalog.inputs)
        for entry in catalog.live:
            if entry.unread:
                text = (
                    f"{entry.name} was defined by a newer release. An older replica has counted it"
                    " by the keys that it knows, and holds its weights while it publishes. Upgrade"
                    f" every replica, then run `banditd recount {entry.name}`."
                )
                log.warning("%s", text)
                set_notice(store, f"unread {entry.name}", text)

    def _follow(self, inputs: Inputs) -> None:
        try:
            config = inputs.with_mapping(inputs.with_topics(self._services.config))
        except Unavailable:
            self._subscribe(())  # our partitions go to replicas that can read them
            raise
        self._services.surveyor.follow(config.kafka.topic_list)
        self._services = replace(self._services, config=config, fields=Fields(config))
        self._subscribe(inputs.topics)
        self._inputs = inputs

    def _subscribe(self, topics: tuple[str, ...]) -> None:
        if topics == self._subscribed:
            return
        self._source.close()
        self._source, self._subscribed = Source(self._services.config), ()
        if topics:
            self._source.join_group()  # if it fails, the next resumption tries again
            self._subscribed = topics

    def _resume(self) -> _Reading:
        self._adopt(sync_catalog(self._services.store, self._shards.catalog))
        services, store = self._services, self._services.store
        partitions = services.surveyor.latest.partitions
        register_partitions(store, partitions)
        # Clocks before checkpoints: if another writer comes between, they are only too early.
        clocks = self._stored_clocks(partitions)
        checkpoints = read_checkpoints(store)
        if self._source.owned and not self._led():
            raise Unavailable("none of this replica's partitions has a leader")
        plans = plan_resumptions(services.cluster, sorted(self._led()), checkpoints)
        for partition, plan in plans.items():
            counted_before = bool(self._vitals.offsets.get(partition))
            announce(store, partition, plan, counted_before=counted_before)
        starts = {partition: plan.start for partition, plan in plans.items() if not plan.gap}
        topic_ids = {partition: start.topic_id for partition, start in starts.items()}
        self._vitals.halted = len(plans) - len(starts)
        self._vitals.offsets = {partition: start.offset for partition, start in starts.items()}

        note_first_reading(store, self._shards.catalog.last_number, starts, checkpoints)
        history = HistoryReader(services, self._shards, topic_ids, self._dead_letters)
        history.plan(checkpoints)
        feed = Feed(services, self._shards, checkpoints, topic_ids, clocks, self._dead_letters)
        positions = {p: (start.offset, start.leader_epoch) for p, start in starts.items()}
        self._source.place(positions)
        return _Reading(feed, history, partitions, plans, positions)

    def _stored_clocks(self, partitions: list[str]) -> Clocks:
        services = self._services
        stored = read_appended_clocks(services.store, sorted({*partitions, *self._source.owned}))
        if all(0 < stored[partition] <= latest_credible_ms() for partition in self._led()):
            return Clocks(stored)
        return Clocks(stored, services.cluster.began_ms(sorted(services.surveyor.latest.ends)))

    def _end_reading(self) -> None:
        if self._reading:
            self._reading.history.close()
            self._reading = None
