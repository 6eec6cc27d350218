"""The path from records to counts in real Redis, without Kafka and with the time passed in."""

import json
import secrets

import msgspec
from confluent_kafka import Message

from banditd.commands.status import read_status
from banditd.events.fields import Fields
from banditd.events.reader import Reader
from banditd.experiments.catalog import Catalog, applying
from banditd.ingest.calls import Planner
from banditd.ingest.clocks import Clocks
from banditd.kafka.survey import Survey
from banditd.store.catalog import change_catalog
from banditd.store.connection import Store
from banditd.store.ingest import Packer
from banditd.store.progress import read_checkpoints, register_partitions
from banditd_schemas.config import Config

T0 = 1_767_225_600_000
PARTITION = "events:0"


def messages(events, first_offset=0, at=T0):
    values = (json.dumps(e).encode() if isinstance(e, dict) else e for e in events)
    return [
        Message(topic="events", partition=0, offset=offset, value=value, timestamp=(1, at))
        for offset, value in enumerate(values, first_offset)
    ]


class Direct:
    def __init__(self, redis_url, experiments=None, namespace=None, shards=1, **settings):
        document = {
            "namespace": namespace or f"t{secrets.token_hex(6)}",
            "kafka": {"brokers": "unused", "topics": ["events"]},
            "redis": {"url": redis_url, "shards": shards},
            "experiments": experiments or {"checkout": {"arms": ["A", "B", "C"]}},
        }
        self.config = config = msgspec.convert(document | settings, Config)
        self.store = Store(config)
        self.catalog = change_catalog(
            self.store, Catalog(), lambda c: applying(c, config.experiments)
        )
        register_partitions(self.store, [PARTITION])
        self.reader = Reader(config.events, Fields(config), self.catalog.live)
        clocks = Clocks(0)
        clocks.reset({PARTITION: 0})
        checkpoints = read_checkpoints(self.store)
        self.planner = Planner(
            Packer(self.store, self.catalog), checkpoints, {PARTITION: ""}, clocks
        )
        self.offset = min(shard[PARTITION].offset if shard else 0 for shard in checkpoints)

    def plan(self, events, now=T0):
        records = messages(events, self.offset, now)
        self.offset += len(records)
        return list(
            self.planner.count(records, self.reader.read(records), self._survey(now), now, now)
        )

    def run(self, calls):
        """Whether each ingest call was taken."""
        return [reply for reply in self.store.run(calls) if reply is not None]

    def feed(self, events, now=T0):
        for calls in self.plan(events, now):
            assert all(self.run(calls))
        return self

    def wait_until(self, now, ticks=2):
        for _ in range(ticks):
            assert all(
                self.run(self.planner.tick({PARTITION: (self.offset, -1)}, self._survey(now), now))
            )
        return self

    def status(self):
        return read_status(self.store)

    def tables(self):
        shards, memories_ms = self.store.shards, self.catalog.memories_ms
        return [k for s in shards for m in memories_ms for k in self.planner.packer.tables(s, m)]

    def remembered(self):
        return sum(self.store.run([("HLEN", key) for key in self.tables()]))

    def _survey(self, now):
        return Survey([PARTITION], {}, {PARTITION: self.offset}, now)
