"""One namespace on real Kafka and Redis, with daemons run as users run them."""

import json
import random
import secrets
import subprocess
import sys
import time

import msgspec
import redis
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from banditd.clock import now_ms
from banditd.commands.status import read_status
from banditd.errors import Unavailable
from banditd.kafka.cluster import Cluster
from banditd.kafka.scan import scan
from banditd.store.connection import Store
from banditd.store.progress import read_clocks
from banditd_schemas.config import Config
from banditd_sim.services.kafka_server import create_topics
from banditd_sim.services.replica import Replica
from tests.support.model import Tally, conversion, impression, observed


def eventually(check, seconds=45):
    """Waits until `check` returns something true, and returns that."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result, "it did not come true in time"
            return result
        except (AssertionError, Unavailable, OSError, KeyError, redis.RedisError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def run_command(module, *arguments, **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=150, **options)


def traffic(units, experiments=("checkout",), rng=None):
    """Shuffled trials, a fifth of which convert, with a twentieth of all events sent twice."""
    rng, prefix, at = rng or random.Random(units), secrets.token_hex(4), now_ms()
    events = []
    for number in range(units):
        unit, experiment = f"{prefix}-{number}", rng.choice(experiments)
        events.append(impression(unit, rng.choice("ABC"), at, experiment))
        if rng.random() < 0.2:
            events.append(conversion(unit, at + 1, experiment=experiment))
    events += rng.sample(events, len(events) // 20)
    rng.shuffle(events)
    return events


class Rig:
    def __init__(self, folder, brokers, redis_url, partitions=3):
        self.folder = folder
        self.namespace = f"t{secrets.token_hex(4)}"
        self.topic = f"{self.namespace}-events"
        create_topics(brokers, {self.topic: partitions})
        self.settings = {
            "namespace": self.namespace,
            "kafka": {
                "brokers": brokers,
                "topics": [self.topic],
                "group": self.namespace,
                "client": {},
            },
            "redis": {"url": redis_url},
            "experiments": {"checkout": {"arms": ["A", "B", "C"]}},
        }
        self.client = {"bootstrap.servers": brokers, "log_level": 0}
        self.producer = self.new_producer()
        self.admin = AdminClient(self.client)
        self.redis = redis.Redis.from_url(redis_url)
        self.tally = Tally()
        self.replicas = []

    def new_producer(self, **settings):
        usual = {"enable.idempotence": True, "sticky.partitioning.linger.ms": 0}
        return Producer(self.client | usual | {"message.max.bytes": 8 << 20} | settings)

    @property
    def config(self):
        return msgspec.convert(self.settings, Config)

    @property
    def file(self):
        path = self.folder / "banditd.toml"
        path.write_bytes(msgspec.toml.encode(self.settings))
        return path

    def start(self, count=1):
        started = [Replica(self.folder, self.settings) for _ in range(count)]
        for replica in started:
            replica.start(wait=False)
            self.replicas.append(replica)
        for replica in started:
            replica.wait_until_ready()
        return started[0]

    def close(self):
        for replica in self.replicas:
            replica.kill()
            print(replica.log.read_text())

    def command(self, *arguments, **options):
        return run_command("banditd", *arguments, "--config", self.file, **options)

    def send(self, events, topic=None, **options):
        for event in events:
            value = json.dumps(event) if isinstance(event, dict) else event
            while len(self.producer) > 90_000:
                self.producer.poll(0.02)
            self.producer.produce(topic or self.topic, value, **options)
        assert self.producer.flush(90) == 0

    def send_tallied(self, events, **options):
        self.tally.add(events)
        self.send(events, **options)

    def status(self):
        return read_status(Store(self.config))

    def settled(self, seconds=45):
        """The status, once everything sent so far has been counted."""
        sent_ms, config = now_ms(), self.config
        partitions = eventually(lambda: Cluster(config).partitions(config.kafka.topic_list))
        store = eventually(lambda: Store(config))
        eventually(lambda: min(read_clocks(store, partitions).values()) >= sent_ms, seconds)
        return eventually(self.status)

    def assert_exact(self, seconds=45):
        assert observed(self.settled(seconds)) == self.tally.result()

    def allocation(self, name="checkout"):
        store = Store(self.config)
        return json.loads(store.one("GET", store.allocation_key(name)) or "{}")

    def read_topic(self, topic):
        return list(scan(self.config.kafka, Cluster(self.config), [topic]))

    def logs(self):
        return "".join(replica.log.read_text() for replica in self.replicas)
