"""Three replicas, a broker, and Redis under Sentinel, with traffic flowing and edges reading."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from threading import Event

import redis

from banditd.kafka.cluster import Cluster
from banditd.store.connection import Store
from tests.chaos.audit import TopicTally, cents, counts, errors, remembered_ids, unsound_means
from tests.chaos.edges import Edges
from tests.chaos.faults import UNDOING
from tests.chaos.load import REMEMBER_DAYS, Calendar, Load
from tests.support.kafka_server import KafkaServer
from tests.support.oracle import observed
from tests.support.rig import Rig, eventually
from tests.support.topologies import RESTARTABLE, Sentinels

_DEFINITION = {
    "arms": ["A", "B", "C"],
    "reward": "value",
    "remember": f"{REMEMBER_DAYS}d",
    "metrics": {
        "orders": {"goal": "conversion", "reward": "count"},
        "returns": {"goal": "refund", "window": "2d", "better": "lower"},
    },
}


@dataclass
class Report:
    faults: list = field(default_factory=list)
    events: int = 0
    days: int = 0
    shown: int = 0  # ids with an impression
    forgotten: int = 0  # of those, the ones that Redis no longer has
    lost: int = 0
    counted_twice: int = 0
    cents_off: int = 0
    wrong: dict = field(default_factory=dict)  # each count that differs from the oracle's
    changed_by_rebuild: dict = field(default_factory=dict)
    unsound: dict = field(default_factory=dict)  # each arm whose mean is far from its counts'
    edge_answers: int = 0
    bad_answers: list = field(default_factory=list)
    crashes: int = 0
    undone: set = field(default_factory=set)  # experiments whose apply or conclude did not stand

    @property
    def clean(self):
        miscounted = self.lost or self.counted_twice or self.cents_off or self.changed_by_rebuild
        return self.forgotten > 0 and not (
            miscounted or self.bad_answers or self.crashes or self.undone or self.unsound
        )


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
        load = Load(self.rig, self.calendar, self.experiments, rate, random.Random(seed))
        self._flowing = Background(load.flow)
        self.callback(self._flowing.stop)
        for work in (self.edges.watch, self.calendar.follow_counting):
            self.callback(Background(work).stop)
        due = rng.sample(faults, len(faults))
        while due or load.sent < events:
            fault = due.pop() if due else rng.choice(faults)
            time.sleep(rng.uniform(0.5, 2.4))
            with self.calendar.stopped() if fault in UNDOING else nullcontext():
                fault(self, rng)
            self.report.faults.append(fault.__name__)
        self._flowing.stop()
        live = self._compare()
        self._count_the_forgotten()
        self._rebuild(live)
        self.check_decisions()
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

    def check_decisions(self):
        states = {entry.name: entry.state for entry in eventually(self.rig.catalog).live}
        self.report.undone |= {n for n, state in self.decided.items() if states.get(n) != state}

    def empty_redis(self):
        self.edges.redis_was_emptied()
        self._primary().flushall()

    def _set_up(self, folder, seed, sabotage):
        self.kafka = self.enter_context(KafkaServer(folder, RESTARTABLE))
        self.redis = self.enter_context(Sentinels(folder))
        self.rig = rig = self.enter_context(
            Rig(folder, self.kafka.brokers, self.redis.primary.url, 6)
        )
        rig.settings["experiments"] = dict.fromkeys(self.experiments, _DEFINITION)
        rig.settings["redis"] = self.redis.settings | {"shards": 2}
        classic, incremental = {"session.timeout.ms": 3000}, {"group.protocol": "consumer"}
        rig.settings["kafka"]["client"] = classic if seed % 2 else incremental
        del rig.settings["kafka"]["group"]
        rig.start(3, sabotage or "none")
        rig.settled()
        for replica in rig.replicas:
            eventually(lambda replica=replica: replica.get("/readyz"))
        self.edges = Edges(rig, self.redis, self.experiments[0])
        self.calendar = Calendar(rig.config)
        self._topic = TopicTally(rig)
        self.decided = {}  # the state that each of these experiments must have
        self.report = Report()

    def _primary(self):
        return redis.Redis.from_url(self.redis.primary.url)

    def _compare(self):
        report, status = self.report, self.rig.settled(180)
        assert status.experiments.keys() >= set(self.experiments), status.notices
        self._topic.catch_up(self.partitions())
        got, wanted = observed(status), self._topic.oracle.result()
        wrong = errors(counts(got, status.events.rejected), counts(wanted, self._topic.garbage))
        cents_off = sum(map(abs, errors(cents(got), cents(wanted)).values()))
        report.events, report.days = self._topic.oracle.events, self.calendar.days
        report.lost = max(report.lost, -sum(e for e in wrong.values() if e < 0))
        report.counted_twice = max(report.counted_twice, sum(e for e in wrong.values() if e > 0))
        report.cents_off = max(report.cents_off, cents_off)
        report.wrong |= wrong
        report.unsound |= unsound_means(status)
        return status

    def _count_the_forgotten(self):
        self.report.shown = len(self._topic.shown)
        remembered = remembered_ids(self._primary(), Store(self.rig.config))
        self.report.forgotten = self.report.shown - remembered

    def _rebuild(self, live):
        self.empty_redis()
        self.report.changed_by_rebuild = errors(_all_of(self.rig.settled(180)), _all_of(live))


def _all_of(status):
    result, events = observed(status), status.events
    rewards = {(*key, "cents"): amount for key, amount in cents(result).items()}
    uncounted = {"link": events.link, "ignored": events.ignored}
    return counts(result, events.rejected) | rewards | uncounted
