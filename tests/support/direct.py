"""The path from records to counts in real Redis, without Kafka and with the time passed in."""

import json
import secrets
from types import SimpleNamespace

import msgspec
from confluent_kafka import Message

from banditd.commands.status import read_status
from banditd.events.fields import Fields
from banditd.events.reader import Reader
from banditd.experiments.catalog import Catalog, applying
from banditd.ingest.clocks import Clocks
from banditd.ingest.feed import Feed
from banditd.join.owner import Owner
from banditd.kafka.source import Run
from banditd.kafka.survey import Survey
from banditd.store.catalog import change_catalog
from banditd.store.checkpoints import read_appended_clocks, read_checkpoints, register_partitions
from banditd.store.connection import Store
from banditd.store.shards import Shards
from banditd_schemas.config import Config

T0 = 1_767_225_600_000
HOUR, DAY = 3_600_000, 86_400_000
PARTITION = "events:0"
ROOMY = 1 << 40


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
        self.store = store = Store(config)
        self.catalog = change_catalog(store, Catalog(), lambda c: applying(c, config.experiments))
        self.shards = Shards(store, self.catalog)
        register_partitions(store, [PARTITION])
        fields, self._surveyor = Fields(config), SimpleNamespace(latest=None)
        self.reader = Reader(config.events, fields, self.catalog.counted)
        services = SimpleNamespace(
            config=config, store=store, fields=fields, surveyor=self._surveyor
        )
        checkpoints = read_checkpoints(store)
        self.offset = min(shard[PARTITION].offset if shard else 0 for shard in checkpoints)
        clocks = Clocks(read_appended_clocks(store, [PARTITION]))
        dead_letters = SimpleNamespace(send=lambda *_: None)
        self._feed = Feed(services, self.shards, checkpoints, {PARTITION: ""}, clocks, dead_letters)
        self.owners = []

    def append(self, events, now=T0):
        """The records are stamped `now`, and are the last that the topic has then."""
        records = messages(events, self.offset, now)
        self._survey(self.offset, now)
        self._feed.clocks.at(PARTITION, self.offset, self._surveyor.latest)
        if records:
            self._feed.take([Run(PARTITION, records)])
        self.offset += len(records)
        return self

    def take_over(self):
        self.owners = [Owner(self.store, shard, self.shards) for shard in self.store.shards]
        return self

    def join(self):
        for owner in self.owners or self.take_over().owners:
            while owner.join(self.shards, ROOMY):
                pass
        return self

    def feed(self, events, now=T0):
        return self.append(events, now).join()

    def snapshot(self, steps=10**9):
        """Goes on with a snapshot, or begins one."""
        for owner in self.join().owners:
            owner._snapshots.note(10**9, 0)
            for _ in range(steps):
                owner.snapshot(self.shards)
                if not owner._snapshots._sweep:
                    break
        return self

    def wait_until(self, now):
        """Others' events go on until then. Conversions take a second sweep to be forgotten."""
        return self.feed([{"type": "page"}], now).snapshot().snapshot()

    def status(self):
        return read_status(self.store)

    def remembered(self):
        return sum(len(owner.people) for owner in self.owners)

    def stored_bytes(self):
        """What Redis holds, by its own measure."""
        keys = self.store.one("KEYS", f"{self.config.namespace}:*")
        return sum(self.store.run([("MEMORY", "USAGE", key, "SAMPLES", 0) for key in keys]))

    def _survey(self, end, now):
        self._surveyor.latest = Survey([PARTITION], {}, {PARTITION: end}, now)
