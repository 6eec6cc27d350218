"""`banditd-sim demo`: services, a daemon and traffic, from nothing and back to nothing."""

import secrets
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import redis
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from banditd.errors import Unavailable
from banditd.settings import load_config
from banditd.store.connection import Store
from banditd.tables import console
from banditd_schemas.status import ExperimentStatus
from banditd_sim.demo.mock_broker import mock_broker
from banditd_sim.demo.redis_server import RedisServer
from banditd_sim.demo.replica import Replica
from banditd_sim.demo.topics import create_topics
from banditd_sim.live.fleet import Fleet
from banditd_sim.live.produce import settled_status, show_result
from banditd_sim.live.sender import Sender
from banditd_sim.truth.scenario import load_scenario

_EXPERIMENT = "checkout"
_VISITORS_PER_S = 1500


def demo(
    brokers: str | None, redis_url: str | None, port: int | None, seed: int, *, keep: bool
) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))  # through the clean-up below
    scenario = load_scenario("three-arm")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="banditd-demo-")))
        settings = _start_services(stack, folder, brokers, redis_url)
        settings["experiments"] = {_EXPERIMENT: {"arms": list(scenario.arms)}}
        settings["http"] = {"port": port} if port else {}
        daemon = stack.enter_context(Replica(folder, settings))
        rates = ", ".join(f"{name} {arm.rate:.0%}" for name, arm in scenario.arms.items())
        print(f"banditd: {daemon.url}\n\nWatch it in a browser: {daemon.url}/")
        if not keep:
            print("The page goes when the demo ends, in about 30 s.")
            print("To keep it: `make demo KEEP=1`, or `banditd-sim demo --keep`.")
        print(f"\nTrue rates, which it does not know: {rates}\n", flush=True)

        config = load_config(daemon.config)
        store = Store(config)
        fleet = Fleet(scenario, _EXPERIMENT, store, Sender(config, 0.02, seed=seed), seed)
        _watch(fleet, daemon)
        print()
        show_result(_EXPERIMENT, settled_status(config, store, _EXPERIMENT), fleet)
        if keep:
            print(f"\nStill running; Ctrl-C ends it. The page: {daemon.url}/")
            print(f"Metrics: {daemon.url}/metrics")
            print(f"Events go to the topic {config.kafka.topic_list[0]} at {config.kafka.brokers}")
            print(f"Try: banditd status --config {daemon.config}", flush=True)
            with suppress(KeyboardInterrupt):
                daemon.child.wait()


def _start_services(
    stack: ExitStack, folder: Path, brokers: str | None, redis_url: str | None
) -> dict[str, Any]:
    # On services that others use, the demo keeps to names of its own.
    namespace = f"banditd-demo-{secrets.token_hex(3)}" if brokers or redis_url else "banditd"
    topics = [f"{namespace}.{name}" for name in ("events", "allocations", "dead-letters")]
    if brokers:
        try:
            create_topics(brokers, {topics[0]: 3})
        except KafkaException as error:
            raise Unavailable(
                f"cannot create a topic at {brokers}: {error.args[0].str()}"
            ) from None
        stack.callback(_delete_topics, brokers, topics)
    else:
        brokers = stack.enter_context(mock_broker(topics))
        print(f"Kafka:   librdkafka's built-in mock broker (not Apache Kafka), at {brokers}")
    if redis_url:
        stack.callback(_delete_keys, redis_url, namespace)
    else:
        redis_url = stack.enter_context(RedisServer(folder)).url
        print(f"Redis:   a real redis-server, at {redis_url}")
    # The classic group protocol takes the mock broker three seconds to join.
    client = {} if namespace != "banditd" else {"group.protocol": "consumer"}
    kafka = {"brokers": brokers, "topics": topics[:1], "group": namespace, "client": client}
    return {"namespace": namespace, "kafka": kafka, "redis": {"url": redis_url}}


def _watch(fleet: Fleet, daemon: Replica) -> None:
    out = console()
    next_s = 0.0
    with Live(console=out, auto_refresh=False, transient=True) as live:
        for _ in fleet.run(_VISITORS_PER_S):
            if time.monotonic() < next_s:
                continue
            status = daemon.status().experiments[_EXPERIMENT]
            regret = f"regret so far {fleet.regret:.0f}, even split {fleet.even_split_regret:.0f}"
            if out.is_terminal:
                live.update(
                    Group(f"{fleet.shown.sum():,} visitors; {regret}", _bars(status)), refresh=True
                )
            else:
                split = "  ".join(f"{arm} {each.weight:4.0%}" for arm, each in status.arms.items())
                out.print(f"{fleet.shown.sum():6,} visitors   {split}   {regret}")
            next_s = time.monotonic() + (0.25 if out.is_terminal else 2)


def _bars(status: ExperimentStatus) -> Table:
    grid = Table.grid(padding=(0, 2))
    for name, arm in status.arms.items():
        seen = f"{arm.conversions:,} of {arm.impressions:,} converted"
        grid.add_row(name, ProgressBar(1, arm.weight, width=36), f"{arm.weight:6.1%}", seen)
    return grid


def _delete_topics(brokers: str, topics: list[str]) -> None:
    admin = AdminClient({"bootstrap.servers": brokers, "log_level": 0})
    for future in admin.delete_topics(topics, request_timeout=10).values():
        future.exception()


def _delete_keys(url: str, namespace: str) -> None:
    with suppress(redis.RedisError, ValueError), redis.Redis.from_url(url) as client:
        for key in client.scan_iter(f"{namespace}:*"):
            client.unlink(key)
