"""Three replicas, a broker, and Redis under Sentinel, with traffic flowing and edges reading."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from threading import Event

from banditd.kafka.cluster import Cluster
from banditd_sim.services.kafka_server import KafkaServer
from tests.chaos.edges import Edges
from tests.chaos.load import Load, TopicTally
from tests.support.model import observed
from tests.support.rig import Rig, eventually
from tests.support.topologies import RESTARTABLE, Sentinels

_WINDOW_MS = 20_000  # short, so that units expire during the run


@dataclass
class Report:
    faults: list = field(default_factory=list)
    events: int = 0
    lost: int = 0
    counted_twice: int = 0
    edge_answers: int = 0
    bad_answers: list = field(default_factory=list)
    crashes: int = 0

    @property
    def clean(self):
        return not (self.lost or self.counted_twice or self.bad_answers or self.crashes)


class Background:
    def __init__(self, work):
        self._work = work
        self.start()

    def start(self):
        self._stop = Event()
        self._running = ThreadPoolExecutor(1).submit(self._work, self._stop)

    def stop(self):
        self._stop.set()
        self._running.result()


class Stage(ExitStack):
    experiments = tuple(f"e{i}" for i in range(6))

    def run(self, folder, seed, faults, events, rate, sabotage=None):
        """Every fault once, in a seeded order; then more at random until `events` are sent."""
        rng = random.Random(seed)
        self._set_up(folder, seed, sabotage)
        load = Load(self.rig, self.experiments, rate, random.Random(seed))
        self._flowing, watching = Background(load.flow), Background(self.edges.watch)
        self.callback(self._flowing.stop)
        self.callback(watching.stop)
        due = rng.sample(faults, len(faults))
        while due or load.sent < events:
            fault = due.pop() if due else rng.choice(faults)
            time.sleep(rng.uniform(0.5, 3))
            fault(self, rng)
            self.report.faults.append(fault.__name__)
        self._flowing.stop()
        self._compare()
        self.report.edge_answers, self.report.bad_answers = self.edges.answers, self.edges.bad
        self.report.crashes = self.rig.logs().count("Traceback") + sum(
            replica.child.poll() is not None for replica in self.rig.replicas
        )
        return self.report

    def restart(self, replica):
        """As a supervisor would: a replica exits if it starts while a service is down."""
        eventually(lambda: replica.start() or True, 90)

    def partitions(self):
        return Cluster(self.rig.config).partitions([self.rig.topic])

    def check(self):
        self._flowing.stop()
        self._compare()
        self._flowing.start()

    def _set_up(self, folder, seed, sabotage):
        self.kafka = self.enter_context(KafkaServer(folder, RESTARTABLE))
        self.redis = self.enter_context(Sentinels(folder))
        self.rig = rig = self.enter_context(
            Rig(folder, self.kafka.brokers, self.redis.primary.url, 6)
        )
        definition = {"arms": ["A", "B", "C"], "window": f"{_WINDOW_MS}ms"}
        rig.settings["experiments"] = dict.fromkeys(self.experiments, definition)
        rig.settings["redis"] = self.redis.settings | {"shards": 2}
        classic, incremental = {"session.timeout.ms": 3000}, {"group.protocol": "consumer"}
        rig.settings["kafka"]["client"] = classic if seed % 2 else incremental
        rig.start(3, sabotage)
        rig.settled()
        for replica in rig.replicas:
            eventually(lambda replica=replica: replica.get("/readyz"))
        self.edges = Edges(rig, self.redis, self.experiments[0])
        self._topic = TopicTally(rig, _WINDOW_MS)
        self.report = Report()

    def _compare(self):
        status = self.rig.settled(180)
        self._topic.catch_up(self.partitions())
        wanted = _flat(self._topic.tally.result()) | {"rejected": self._topic.garbage}
        got = _flat(observed(status)) | {"rejected": status.events.rejected}
        errors = [got.get(key, 0) - wanted.get(key, 0) for key in wanted | got]
        self.report.events = self._topic.tally.events
        self.report.lost = max(self.report.lost, -sum(e for e in errors if e < 0))
        self.report.counted_twice = max(self.report.counted_twice, sum(e for e in errors if e > 0))


def _flat(result):
    """One count for each place where an event can end up."""
    arms, outcomes = result
    counted = {(*arm, i): counts[i] for arm, counts in arms.items() for i in (0, 1)}
    return counted | {name: outcomes[name] for name in ("late", "unmatched", "repeat")}
