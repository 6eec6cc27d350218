"""Programs that read a workload. Each is a context that says how far it is, and what it counted."""

import json
import secrets
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from banditd.commands.status import read_status
from banditd.kafka.cluster import Cluster
from banditd.kafka.scan import scan
from banditd.settings import load_config
from banditd.store.connection import Store
from banditd.store.outcomes import read_outcomes
from banditd_schemas.config import Config, Kafka, Redis
from banditd_sim.demo.process import Process
from banditd_sim.demo.redis_server import RedisServer
from banditd_sim.demo.replica import Replica
from banditd_sim.demo.topics import create_topics
from benchmarks import newsroom
from benchmarks.formats import reading
from benchmarks.returning import SIGNUP_WINDOW_MS, Shop, counts_of
from benchmarks.workload import WINDOW_MS
from tests.support.kafka_server import KAFKA_VERSION, java, maven

_PEERS = Path(__file__).with_name("peers")
DURABLE = "--appendonly", "yes"


@dataclass
class Running:
    processes: dict[str, Process]
    progress: Callable[[], int]
    counts: Callable[[], dict] | None

    @property
    def programs(self):
        return [process for name, process in self.processes.items() if name.startswith("program")]

    def reach(self, records):
        deadline = time.monotonic() + 600
        while (done := self.progress()) < records:
            for program in self.programs:
                assert program.child.poll() is None, program.log.read_text()[-5000:]
            assert time.monotonic() < deadline, f"stuck at {done:,} records"
            time.sleep(0.05)
        return done

    def await_counts(self, expected):
        deadline = time.monotonic() + 60
        while self.counts and (counts := self.counts()) != expected:
            assert time.monotonic() < deadline, f"counted {counts}, and not {expected}"
            time.sleep(0.5)


def settings_for(workload, brokers, redis_url):
    name = f"b{secrets.token_hex(4)}"
    return {
        "namespace": name,
        "kafka": {"brokers": brokers, "topics": [workload.topic], "group": name},
        "redis": {"url": redis_url},
    } | workload.settings()


@contextmanager
def banditd(folder, brokers, workload, replicas=1, commit=None, creating=False):
    """This checkout, or the given commit of it. Redis has its AOF on, as the manual advises."""
    with (
        RedisServer(folder, *DURABLE) as server,
        reading(workload.encode, settings_for(workload, brokers, server.url)) as settings,
        ExitStack() as stack,
    ):
        if workload.transform:
            settings["events"] = settings["events"] | {"transform": "(.batch // [.])[]"}
        if creating:
            settings["http"] = {"admin_token": newsroom.TOKEN}
        programs = {f"program {i}": Replica(folder, settings) for i in range(replicas)}
        for replica in programs.values():
            if commit:
                replica.command[:0] = "env", f"PYTHONPATH={_packages_at(commit, folder)}"
            replica.start(wait=False)
            stack.callback(replica.stop)
        store = Store(load_config(replica.config))
        if creating:
            stack.enter_context(newsroom.creating(replica))

        def counts():
            experiments = read_status(store).experiments
            if isinstance(workload, Shop):
                return workload.counts_in(experiments["e0"])
            return {
                (name, arm): [each.impressions, each.conversions]
                for name, experiment in experiments.items()
                for arm, each in experiment.arms.items()
                if name in settings["experiments"]
            }

        yield Running(programs | {"redis": server}, lambda: counted(store), counts)


def counted(store):
    """Records that have their outcome, which one that is only in the log does not."""
    return sum(msgspec.structs.astuple(read_outcomes(store)[0]))


def _packages_at(commit, folder):
    archive = subprocess.check_output(["git", "archive", commit], cwd=_PEERS.parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return f"{folder}/consumer:{folder}/schemas"


@contextmanager
def bare(folder, brokers, workload):
    command = [sys.executable, _PEERS / "bare.py"]
    with _peer(folder, command, brokers, workload, f"p{secrets.token_hex(4)}") as peer:
        yield Running({"program": peer}, lambda: _last_read(peer), None)


@contextmanager
def kafka_streams(store, folder, brokers, workload):
    group = f"p{secrets.token_hex(4)}"
    create_topics(brokers, {f"{group}-moved": workload.partitions})
    command = [*_jvm(workload), "StreamsPeer"]
    with _peer(folder, command, brokers, workload, group, folder / group, store) as peer:

        def counts():
            topic = f"{group}-counts-changelog"
            config = Config(Kafka(brokers, (topic,)), Redis("redis://unused"))
            latest = {m.key(): m.value() for m in scan(Cluster(config), [topic])}
            return _summed(workload, [np.frombuffer(cells, ">i8") for cells in latest.values()])

        yield Running({"program": peer}, lambda: _last_read(peer), counts)


@contextmanager
def flink(folder, brokers, workload):
    group, has_devices = f"p{secrets.token_hex(4)}", isinstance(workload, Shop)
    command = [*_jvm(workload), "FlinkPeer"]
    with _peer(folder, command, brokers, workload, group, folder / group, has_devices) as peer:

        def counts():
            latest = dict(line.split(" ", 1) for line in _lines(peer, "counts "))
            return _summed(workload, [json.loads(cells) for cells in latest.values()])

        yield Running({"program": peer}, lambda: _last_read(peer), counts)


def _jvm(workload):
    properties = {
        "window.ms": WINDOW_MS,
        "signup.window.ms": SIGNUP_WINDOW_MS,
        "partitions": workload.partitions,
        "org.slf4j.simpleLogger.defaultLogLevel": "warn",
    }
    memory = "-Xms6g", "-Xmx6g", "-XX:+UseParallelGC", "-XX:+UseTransparentHugePages"
    defined = (f"-D{name}={value}" for name, value in properties.items())
    return [java(), *memory, *defined, "-cp", _classpath()]


@cache
def _classpath():
    project = _PEERS / "jvm"
    goals = "compile", "dependency:copy-dependencies"
    maven(project / "pom.xml", *goals, f"-Dkafka.version={KAFKA_VERSION}")
    return f"{project}/target/classes:{project}/target/dependency/*"


def _summed(workload, cells_by_task):
    if not cells_by_task:
        return {}
    return counts_of(np.sum(cells_by_task, axis=0), in_full=isinstance(workload, Shop))


def _peer(folder, command, brokers, workload, group, *more):
    return Process(
        [*command, brokers, workload.topic, group, *more], folder / f"{group}.log", lambda: True
    )


def _last_read(peer):
    return int(["0", *_lines(peer, "read ")][-1])


def _lines(peer, prefix):
    whole = peer.log.read_text().split("\n")[:-1]
    return [line.removeprefix(prefix) for line in whole if line.startswith(prefix)]
