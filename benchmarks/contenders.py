"""Programs that read a workload. Each is a context that says how far it is, and what it counted."""

import secrets
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
import redis

from banditd.commands.status import read_status
from banditd.kafka.cluster import Cluster
from banditd.kafka.scan import scan
from banditd.settings import load_config
from banditd.store.connection import Store
from banditd.store.outcomes import read_outcomes
from banditd_schemas.config import Config, Kafka, Redis
from banditd_sim.demo.process import Process
from banditd_sim.demo.programs import cached
from banditd_sim.demo.redis_server import RedisServer
from banditd_sim.demo.replica import Replica
from banditd_sim.demo.topics import create_topics
from benchmarks import newsroom
from benchmarks.formats import SEGMENTS, reading
from benchmarks.workload import MEMORY_MS, PARTITIONS, WINDOW_MS
from tests.support.kafka_server import KAFKA_VERSION, java, maven

_PEERS = Path(__file__).with_name("peers")
DURABLE = "--appendonly", "yes"
_QUIX = "quixstreams==3.28.1"


@dataclass
class Running:
    processes: dict[str, Process]
    progress: Callable[[], int]
    counts: Callable[[], dict] | None


def settings_for(workload, brokers, redis_url):
    name = f"b{secrets.token_hex(4)}"
    experiment = {"arms": [f"a{i}" for i in range(workload.arms)], "window": f"{WINDOW_MS}ms"}
    experiment |= {"segments": SEGMENTS} if workload.segmented else {}
    return {
        "namespace": name,
        "kafka": {"brokers": brokers, "topics": [workload.topic], "group": name},
        "redis": {"url": redis_url},
        "experiments": {f"e{i}": experiment for i in range(workload.experiments)},
    }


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
            return {
                (name, arm): [each.impressions, each.conversions]
                for name, experiment in read_status(store).experiments.items()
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
    create_topics(brokers, {f"{group}-counts": 1})
    jvm = [java(), "-Xms4g", "-Xmx4g", "-XX:+UseParallelGC", "-cp", _streams_classpath()]
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    more = folder / group, WINDOW_MS, MEMORY_MS, store, workload.keyed
    with _peer(folder, [*jvm, quiet, "Peer"], brokers, workload, group, *more) as peer:

        def counts():
            latest = {m.key(): int(m.value()) for m in _output(brokers, group)}
            return _summed(latest)

        yield Running({"program": peer}, lambda: _last_read(peer), counts)


@contextmanager
def quix_streams(folder, brokers, workload):
    group = f"p{secrets.token_hex(4)}"
    create_topics(brokers, {f"{group}-counts": PARTITIONS})
    command = [cached("quix", _install_quix) / "bin/python", _PEERS / "quix.py"]
    with _peer(
        folder, command, brokers, workload, group, folder / group, WINDOW_MS, MEMORY_MS
    ) as peer:

        def counts():
            return _summed(Counter(m.value() for m in _output(brokers, group)))

        yield Running({"program": peer}, lambda: _last_read(peer), counts)


@contextmanager
def usual_script(folder, brokers, workload):
    command, group = [sys.executable, _PEERS / "script.py"], f"p{secrets.token_hex(4)}"
    with (
        RedisServer(folder) as server,
        _peer(folder, command, brokers, workload, group, server.url, WINDOW_MS, MEMORY_MS) as peer,
    ):

        def counts():
            return _summed(redis.Redis.from_url(server.url).hgetall("counts"))

        yield Running({"program": peer, "redis": server}, lambda: _last_read(peer), counts)


def _install_quix(folder):
    """Apart from ours, as it needs an older confluent-kafka."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", _QUIX], check=True)


@cache
def _streams_classpath():
    project = _PEERS / "streams"
    goals = "compile", "dependency:copy-dependencies"
    maven(project / "pom.xml", *goals, f"-Dkafka.version={KAFKA_VERSION}")
    return f"{project}/target/classes:{project}/target/dependency/*"


def _output(brokers, group):
    config = Config(Kafka(brokers, (f"{group}-counts",)), Redis("redis://unused"))
    return scan(Cluster(config), [f"{group}-counts"])


def _summed(parts):
    """`parts` are counts under keys that start "experiment arm column"."""
    counts = {}
    for key, count in parts.items():
        experiment, arm, column, *_ = key.decode().split()
        counts.setdefault((experiment, arm), [0, 0])[int(column)] += int(count)
    return counts


def _peer(folder, command, brokers, workload, group, *more):
    return Process(
        [*command, brokers, workload.topic, group, *more], folder / f"{group}.log", lambda: True
    )


def _last_read(peer):
    lines = peer.log.read_text().split("\n")[:-1]
    return next((int(line.split()[1]) for line in reversed(lines) if line.startswith("read ")), 0)
