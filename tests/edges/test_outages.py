"""Every example edge, while the daemon is frozen and while it is stopped."""

import json
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager

from examples.edges.assign import assign
from examples.edges.background import keep_fresh
from examples.edges.growthbook_reader import GrowthBookReader
from examples.edges.http_reader import HttpReader
from examples.edges.kafka_reader import KafkaReader
from examples.edges.redis_reader import RedisReader
from tests.support.node import running_node
from tests.support.rig import eventually, family

USERS = [f"u-{i}" for i in range(100)]
JAVASCRIPT_FETCHES_WITHIN_S = 6  # its `staleTTL`, and one interval


def unless_it_hangs(function, *arguments):
    """The limit only ends a test that has failed: a frozen daemon never answers."""
    done = Future()

    def call():
        try:
            done.set_result(function(*arguments))
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return done.result(20)


class Watched:
    """A reader whose refreshes are counted."""

    def __init__(self, reader):
        self.reader, self.refreshes = reader, 0

    def refresh(self):
        self.reader.refresh()
        self.refreshes += 1


def allocation_edge(reader):
    return lambda user: reader.allocation and assign(reader.allocation, user)


def python_sdk_edge(reader, impressions):
    def serve(user):
        impressions.clear()
        arm = reader.arm("checkout", {"id": user}, None)
        return arm if impressions == [arm] else "no impression"

    return serve


def javascript_sdk_edge(process):
    def serve(user):
        print(user, file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())["arm"]  # of the impression

    return serve


@contextmanager
def frozen(replica):
    processes = family(replica)
    for each in processes:
        each.suspend()
    try:
        yield
    finally:
        for each in processes:
            each.resume()


def test_every_edge_keeps_its_weights_through_outages_and_then_follows_again(rig):
    rig.settings["experiments"]["checkout"] |= {
        "policy": "fixed",
        "weights": {"A": 1, "B": 5, "C": 3},
    }
    replica, impressions = rig.start(), []
    eventually(lambda: replica.get("/v1/allocations/checkout"))
    expected = [assign(rig.allocation(), user) for user in USERS]
    assert set(expected) == {"A", "B", "C"}

    readers = {
        "Redis": RedisReader(rig.settings["redis"]["url"], "checkout", rig.namespace),
        "Kafka": KafkaReader(rig.settings["kafka"]["brokers"], "checkout", rig.namespace),
        "HTTP": HttpReader(replica.url, "checkout"),
    }
    sdk = GrowthBookReader(
        replica.url, lambda result, **_: impressions.append(result.key), rig.namespace
    )
    watched = [Watched(each) for each in (*readers.values(), sdk)]
    edges = {name: allocation_edge(reader) for name, reader in readers.items()}
    edges["Python SDK"] = python_sdk_edge(sdk, impressions)

    def all_serve(arms):
        for name, serve in edges.items():
            assert unless_it_hangs(list, map(serve, USERS)) == arms, name
        return True

    def all_serve_while_refreshing(arms, least_s):
        """Until each reader has begun and ended a refresh."""
        goals = {each: each.refreshes + 2 for each in watched}
        end_s = time.monotonic() + least_s
        while time.monotonic() < end_s or any(
            each.refreshes < goal for each, goal in goals.items()
        ):
            all_serve(arms)
            time.sleep(0.3)
        all_serve(arms)

    with ExitStack() as stack:
        for each in watched:
            stack.callback(keep_fresh(each, 0.1).set)
        node = stack.enter_context(
            running_node("growthbook.mjs", replica.url, rig.namespace, "checkout")
        )
        edges["JavaScript SDK"] = javascript_sdk_edge(node)
        eventually(lambda: all_serve(expected))

        with frozen(replica):
            all_serve_while_refreshing(expected, JAVASCRIPT_FETCHES_WITHIN_S)
        replica.stop()
        all_serve_while_refreshing(expected, 1)

        replica.start()
        rig.command("conclude", "checkout", "C")
        eventually(lambda: all_serve(["C"] * len(USERS)))
