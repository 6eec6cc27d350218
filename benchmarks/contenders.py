"""Programs that read a workload. Each is a context that says how far it is, and what it counted."""

import secrets
import sys
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

from banditd.commands.status import read_status
from banditd.settings import load_config
from banditd.store.connection import Store
from banditd.store.progress import read_checkpoints
from banditd_sim.services.process import Process
from banditd_sim.services.redis_server import RedisServer
from banditd_sim.services.replica import Replica
from benchmarks.workload import WINDOW_MS


@dataclass
class Running:
    processes: dict[str, Process]
    progress: Callable[[], int]
    counts: Callable[[], dict] | None


def settings_for(workload, brokers, redis_url):
    name = f"b{secrets.token_hex(4)}"
    experiment = {"arms": [f"a{i}" for i in range(workload.arms)], "window": f"{WINDOW_MS}ms"}
    return {
        "namespace": name,
        "kafka": {"brokers": brokers, "topics": [workload.topic], "group": name},
        "redis": {"url": redis_url},
        "experiments": {f"e{i}": experiment for i in range(workload.experiments)},
    }


@contextmanager
def banditd(folder, brokers, workload):
    with (
        RedisServer(folder) as server,
        Replica(folder, settings_for(workload, brokers, server.url)) as replica,
    ):
        store = Store(load_config(replica.config))

        def counts():
            return {
                (name, arm): [each.impressions, each.conversions]
                for name, experiment in read_status(store).experiments.items()
                for arm, each in experiment.arms.items()
            }

        def progress():
            return sum(checkpoint.offset for checkpoint in read_checkpoints(store)[0].values())

        yield Running({"program": replica, "redis": server}, progress, counts)


@contextmanager
def bare(folder, brokers, workload):
    with _peer(folder, [sys.executable, "-m", "benchmarks.peers.bare"], brokers, workload) as peer:
        yield Running({"program": peer}, lambda: _last_read(peer), None)


def _peer(folder, command, brokers, workload, *more):
    group = f"p{secrets.token_hex(4)}"
    return Process(
        [*command, brokers, workload.topic, group, *more], folder / f"{group}.log", lambda: True
    )


def _last_read(peer):
    lines = peer.log.read_text().split("\n")[:-1]
    return next((int(line.split()[1]) for line in reversed(lines) if line.startswith("read ")), 0)
