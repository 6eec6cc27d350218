"""The speed and memory figures of docs/figures.md. Run nothing else meanwhile."""

import argparse
import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from banditd_sim.demo.redis_server import RedisServer
from benchmarks import commands, memory, newsroom, rereading, serving, steady, throughput
from benchmarks.comparison import peers
from benchmarks.contenders import DURABLE, settings_for
from benchmarks.workload import DAY_MS, PARTITIONS, WINDOW_MS, Workload
from tests.support.kafka_server import KafkaServer
from tests.support.rig import Rig


@contextmanager
def new_rig(kafka, workload=None):
    """With a Redis of its own; and reading the workload, if one is given."""
    slow_log = "--slowlog-log-slower-than", 1000, "--slowlog-max-len", 100_000
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder), *DURABLE, *slow_log) as server,
        Rig(Path(folder), kafka.brokers, server.url, PARTITIONS) as rig,
    ):
        if workload:
            rig.settings = settings_for(workload, kafka.brokers, server.url)
        yield rig


def live(kafka, options):
    with new_rig(kafka) as rig:
        steady.steady(rig)


def backlog(kafka, options):
    workload = Workload("backlog", options.records * 23 // 10)  # ten million people
    workload.send(kafka.brokers)
    with new_rig(kafka, workload) as rig:
        memory.growth(rig, workload)
        memory.takeover(rig, workload)
    with new_rig(kafka, workload) as rig:
        serving.requests(rig)


def history(kafka, options):
    workload = Workload("history", options.records)
    workload.send(kafka.brokers)
    with new_rig(kafka, workload) as rig:
        rereading.history(rig, workload)


def rebuild(kafka, options):
    for days in (60, 180):
        workload = Workload(
            f"d{days}", options.records, windows=days * DAY_MS / WINDOW_MS, partitions=24
        )
        workload.send(kafka.brokers)
        with new_rig(kafka, workload) as rig:
            memory.rebuild(rig, workload, days)
    with new_rig(kafka) as rig:
        memory.shared_goal(rig)


def refresh(kafka, options):
    for experiments, arms in ((1000, 10), (1, 100)):
        with new_rig(kafka) as rig:
            serving.refresh(rig, experiments, arms)


def month(kafka, options):
    with new_rig(kafka) as rig:
        newsroom.month(rig)


def tools(kafka, options):
    with new_rig(kafka) as rig:
        commands.commands(rig)


_THROUGHPUT = peers, throughput.shapes, throughput.crowd
PARTS = {
    f.__name__: f for f in (*_THROUGHPUT, live, backlog, history, rebuild, refresh, month, tools)
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=PARTS, help=f"any of: {', '.join(PARTS)}")
parser.add_argument("--records", type=int, default=5_000_000)
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
os.environ.pop("JAVA_TOOL_OPTIONS", None)  # it could hold back the compilers of the JVMs
sys.stdout.reconfigure(line_buffering=True)
for part in options.parts:
    print(f"\n== {part}")
    with tempfile.TemporaryDirectory() as folder, KafkaServer(Path(folder)) as kafka:
        PARTS[part](kafka, options)
