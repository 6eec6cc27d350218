"""GrowthBook's stock SDKs get new weights from the stream, and never poll."""

import json
import random
import socket
import sys
import time
import tracemalloc
from contextlib import ExitStack, contextmanager
from functools import partial
from subprocess import PIPE, Popen

import pytest

from banditd.web import connection, stream
from tests.edges.allocations import allocation
from tests.support.node import running_node
from tests.support.rig import eventually
from tests.web.site import CHECKOUT, many, running_site

ONLY_A = allocation({"A": 10_000, "B": 0})
ONLY_B = allocation({"A": 0, "B": 10_000}, after=ONLY_A)

# Each answers a line with that user's arm, and how often it has fetched the payload.
PYTHON = """
import sys
from growthbook import GrowthBook, feature_repo
fetches, get = [], feature_repo._get
feature_repo._get = lambda *request, **more: fetches.append(request) or get(*request, **more)
sdk = GrowthBook(api_host=sys.argv[1], client_key="banditd", streaming=True)
for line in sys.stdin:
    sdk.set_attributes({"id": line.strip()})
    print(sdk.get_feature_value("checkout", "none"), len(fetches))
"""
JAVASCRIPT = """
import { createInterface } from "node:readline";
import { GrowthBookClient, setPolyfills } from "@growthbook/growthbook";
import { EventSource } from "eventsource";
let fetches = 0;
setPolyfills({ EventSource, fetch: (...request) => (fetches++, fetch(...request)) });
const client = new GrowthBookClient({ apiHost: process.argv.at(-1), clientKey: "banditd" });
await client.init({ streaming: true });
for await (const id of createInterface({ input: process.stdin }))
  console.log(client.getFeatureValue("checkout", "none", { attributes: { id } }), fetches);
"""


@pytest.fixture
def site():
    with running_site() as site:
        yield site


def events(lines):
    """Each event's payload, or None for a comment."""
    data = []
    for line in lines:
        if line.startswith("data: "):
            data.append(line.removeprefix("data: "))
        elif not line:
            yield json.loads("\n".join(data)) if data else None
            data = []


@contextmanager
def running_python(*arguments):
    with Popen([sys.executable, "-u", *arguments], stdin=PIPE, stdout=PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    "start",
    [
        partial(running_node, "--input-type=module", "-e", JAVASCRIPT),
        partial(running_python, "-c", PYTHON),
    ],
    ids=["javascript", "python"],
)
def test_a_stock_sdk_follows_changes_after_one_fetch(site, start):
    others = many(1000)  # which make the payload longer than a line may be in Python's SDK
    site.publish(ONLY_A)
    with start(site.url) as sdk:

        def answer():
            print("u-1", file=sdk.stdin, flush=True)
            return sdk.stdout.readline().split()

        assert answer() == ["A", "1"]
        site.publish(ONLY_B, *others)
        eventually(lambda: answer() == ["B", "1"], 10)
        site.publish(*others)  # a removal, after which no allocation is newer
        eventually(lambda: answer() == ["none", "1"], 10)


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_stream_has_the_payload_then_comments_then_each_change(site, monkeypatch, encoding):
    monkeypatch.setattr(stream, "KEEP_ALIVE_SECONDS", 0)
    monkeypatch.setattr(stream, "_LINE_BYTES", 1)
    monkeypatch.setattr(connection, "MAX_REQUEST_SECONDS", 0.2)
    site.publish(allocation({'a,"b': 5000, "c,": 5000}, name='],"x'))
    with site.edges.stream("GET", "/sub/banditd", headers={"accept-encoding": encoding}) as reply:
        assert reply.headers.get("content-encoding", "identity") == encoding
        received = events(reply.iter_lines())
        assert next(received) == site.edges.get("/api/features/banditd").json()
        assert [next(received) for _ in range(5)] == [None] * 5  # past a request's deadline
        site.publish(CHECKOUT)
        assert list(next(filter(None, received))["features"]) == ["checkout"]


def test_head_does_not_stream_and_another_key_is_unknown(site):
    assert site.edges.head("/sub/banditd").headers["content-type"].startswith("text/event-stream")
    assert site.edges.get("/sub/another").status_code == 404


def stalled_reader(site):
    reader = socket.socket()
    reader.settimeout(10)
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.connect(("127.0.0.1", site.edge_port))
    reader.sendall(b"GET /sub/banditd HTTP/1.1\r\n\r\n")
    return reader


@pytest.fixture
def large(monkeypatch):
    """Makes every payload larger than a socket's buffers."""
    padding = [random.Random(0).randbytes(50).hex()] * 60_000

    def features(allocations, *_):
        return {"names": [each.experiment for each in allocations], "padding": padding}

    monkeypatch.setattr("banditd.web.edge_routes.features", features)


def test_readers_that_stall_hold_no_copy_of_any_event_and_delay_nobody(large, site):
    with ExitStack() as stack:
        stack.callback(tracemalloc.stop)
        tracemalloc.start()
        for _ in range(10):
            stack.enter_context(stalled_reader(site))
        received = events(
            stack.enter_context(site.edges.stream("GET", "/sub/banditd")).iter_lines()
        )
        for count in range(6):
            site.publish(*many(count))
            assert any(len(each["names"]) == count for each in filter(None, received))
        server = [tracemalloc.Filter(True, path) for path in ("*/banditd/web/*", "*/uvicorn/*")]
        held = tracemalloc.take_snapshot().filter_traces(server).traces
        # The payload, the first event and the last are 6 MB each, and all readers share them.
        assert 12e6 < sum(each.size for each in held) < 30e6


def test_a_reader_that_takes_nothing_is_cut_off_at_the_idle_limit(large, site, monkeypatch):
    monkeypatch.setattr(connection, "MAX_REQUEST_SECONDS", 0.2)
    monkeypatch.setattr(connection, "MAX_IDLE_SECONDS", 0.5)
    with stalled_reader(site) as reader:

        def is_cut_off():
            time.sleep(0.1)
            try:
                reader.sendall(b"\r\n")
            except ConnectionError:
                return True

        eventually(is_cut_off, 10)


def test_shutdown_ends_streams_without_waiting_for_them(caplog):
    with running_site() as site:
        reader = site.connect(b"GET /sub/banditd HTTP/1.1\r\n\r\n")
        lines = reader.makefile("rb")
        assert b"event: features\n" in lines
    with reader, lines:
        assert lines.read().startswith(b"data: ")
    assert not caplog.records  # uvicorn logs an error when it gives up waiting
