"""One namespace on real Kafka and Redis, with daemons run as users run them."""

import json
import random
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import msgspec
import psutil
import redis
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from prometheus_client.parser import text_string_to_metric_families

from banditd.clock import now_ms
from banditd.commands.status import read_status
from banditd.errors import Unavailable
from banditd.experiments.catalog import Catalog
from banditd.kafka.cluster import Cluster
from banditd.kafka.scan import scan
from banditd.store.catalog import read_catalog
from banditd.store.connection import Store
from banditd.store.progress import read_clocks
from banditd_schemas.config import Config
from banditd_sim.demo.replica import Replica
from banditd_sim.demo.topics import create_topics
from tests.support import saboteur
from tests.support.model import conversion, impression
from tests.support.oracle import Oracle, observed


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


def wait_for(futures):
    for future in futures.values():
        future.result()


def family(process):
    parent = psutil.Process(process.child.pid)
    return [parent, *parent.children()]


def used_bytes(process):
    """With its children. A page that they share counts once."""
    parent, *children = family(process)
    return parent.memory_info().rss + sum(child.memory_full_info().uss for child in children)


def peak_bytes(process):
    """As if it and its children had all been at their largest at once."""
    total = used_bytes(process)
    for each in family(process):
        status = Path(f"/proc/{each.pid}/status").read_text()
        total += int(status.split("VmHWM:")[1].split()[0]) * 1024 - each.memory_info().rss
    return total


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
        self.tallied = []  # (events, when they were sent)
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

    def start(self, count=1, sabotage=None, prelude=None):
        """`prelude` is Python that each replica runs first."""
        started = [Replica(self.folder, self.settings) for _ in range(count)]
        for replica in started:
            if sabotage:
                replica.command[1:3] = [saboteur.__file__, sabotage]
            if prelude:
                replica.command[1:3] = ["-c", f"{prelude}; from banditd import cli; cli.main()"]
            replica.start(wait=False)
            self.replicas.append(replica)
        for replica in started:
            replica.wait_until_ready()
        return started[0]

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        for replica in self.replicas:
            replica.kill()
            print(replica.log.read_text(), end="", file=sys.stderr)

    @contextmanager
    def under_load(self, experiments=("checkout",), **options):
        """Tallied traffic flows until the block ends."""
        done = Event()

        def flow():
            while not done.wait(0.05):
                self.send_tallied(traffic(200, experiments), **options)

        with ThreadPoolExecutor(1) as thread:
            flowing = thread.submit(flow)
            try:
                yield
            finally:
                done.set()
                flowing.result()

    def counts_on(self, seconds=45):
        """Waits until more has been counted."""
        before = eventually(self.status).events.impression
        eventually(lambda: self.status().events.impression > before, seconds)

    def command(self, *arguments, **options):
        return run_command("banditd", *arguments, "--config", self.file, **options)

    def set_topic(self, topic, name, value):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        wait_for(self.admin.incremental_alter_configs([resource]))

    def send(self, events, topic=None, **options):
        for event in events:
            value = json.dumps(event) if isinstance(event, dict) else event
            while len(self.producer) > 90_000:
                self.producer.poll(0.02)
            self.producer.produce(topic or self.topic, value, **options)
        assert self.producer.flush(90) == 0

    def send_tallied(self, events, **options):
        self.tallied.append((events, options.get("timestamp") or now_ms()))
        self.send(events, **options)

    def expected(self):
        """What the oracle makes of the tallied events, under the present settings."""
        oracle = Oracle(self.settings["experiments"])
        for events, sent_ms in self.tallied:
            oracle.add(events, sent_ms)
        return oracle.result()

    def catalog(self):
        return read_catalog(Store(self.config), Catalog())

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
        assert observed(self.settled(seconds)) == self.expected()
        assert "Traceback" not in self.logs()

    def allocation(self, name="checkout"):
        store = Store(self.config)
        return json.loads(store.one("GET", store.allocation_key(name)) or "{}")

    def read_topic(self, topic):
        return list(scan(Cluster(self.config), [topic]))

    def latest_on_topic(self, name="checkout"):
        records = self.read_topic(self.config.allocations_topic)
        return json.loads({record.key(): record.value() for record in records}[name.encode()])

    def logs(self):
        return "".join(replica.log.read_text() for replica in self.replicas)

    def says(self, words, seconds=45):
        eventually(lambda: words in self.logs(), seconds)

    def metric(self, name, replica=None):
        """The sum of its series."""
        text = (replica or self.replicas[-1]).get("/metrics").decode()
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        values = [sample.value for sample in samples if sample.name == f"banditd_{name}"]
        assert values
        return sum(values)
