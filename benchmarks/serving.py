"""Refreshing many experiments, scraping them, and answering edges."""

import asyncio
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import numpy as np
import uvloop

from benchmarks import formats
from benchmarks.newsroom import TOKEN
from benchmarks.workload import DAY_MS
from tests.support.rig import peak_bytes, run_command

CONNECTIONS = 8

_CONTEXT = b'{"context":{"targetingKey":"3f2b8c1e-7a54-4d09-b6e3-91c0d5a8f247","device":"mobile"}}'
_LENGTH = re.compile(rb"content-length: (\d+)")
REQUESTS = {
    "GET an allocation": b"GET /v1/allocations/e0 HTTP/1.1\r\nHost: banditd\r\n\r\n",
    "OFREP evaluation": (
        b"POST /ofrep/v1/evaluate/flags/e0 HTTP/1.1\r\nHost: banditd\r\n"
        b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
        % (len(_CONTEXT), _CONTEXT)
    ),
}


def refresh(rig, experiments, arms):
    """Each experiment has a month of history, and new events before every refresh."""
    definition = {"arms": [f"a{i}" for i in range(arms)]}
    rig.settings["experiments"] = {f"e{i}": definition for i in range(experiments)}
    rig.settings["http"] = {"admin_token": TOKEN}
    file, replica, rng = rig.file, rig.start(), np.random.default_rng(0)

    def send(ages_ms):
        times_ms = (time.time() * 1000 - ages_ms).astype(int).tolist()
        for i, time_ms in enumerate(times_ms):
            event = i % experiments, rng.integers(arms), rng.bytes(16).hex().encode(), time_ms
            for converts in (False, True)[: 1 + (rng.random() < 0.1)]:
                rig.producer.produce(rig.topic, formats.native(converts, *event))
            if i % 20_000 == 0:
                rig.producer.flush()
        rig.producer.flush()

    def flow(seconds):
        for _ in range(seconds * 4):
            send(np.zeros(max(experiments, 100)))
            time.sleep(0.25)

    def totals():
        time.sleep(0.1)
        return np.array([rig.metric(f"refresh_seconds_{part}") for part in ("sum", "count")])

    send(rng.uniform(0, 30 * DAY_MS, max(experiments * 500, 100_000)))
    flow(20)  # the last seconds of history have periods of their own
    label = f"{experiments:,} experiments of {arms} arms"
    before = totals()
    flow(15)
    seconds, count = totals() - before
    print(f"refresh of {label}: mean {seconds / count * 1000:.0f} ms")
    token = {"Authorization": f"Bearer {TOKEN}"}
    interfaces = {
        "/metrics": lambda: replica.get("/metrics"),
        "the page's list": lambda: replica.get("/"),
        "an experiment's page": lambda: replica.get("/experiment?name=e0"),
        "an API call": lambda: urlopen(Request(f"{replica.url}/v1/experiments/e0", None, token)),
        "banditd status": lambda: run_command("banditd", "status", "-c", file, check=True),
        "banditd report": lambda: run_command("banditd", "report", "e0", "-c", file, check=True),
    }
    with ThreadPoolExecutor(1) as thread:
        flowing, waits_s = thread.submit(flow, 20), {name: [] for name in interfaces}
        while not flowing.done():
            for name, call in interfaces.items():
                started_s = time.perf_counter()
                call()
                waits_s[name].append(time.perf_counter() - started_s)
    for name, each in waits_s.items():
        median_ms, worst_ms = statistics.median(each) * 1000, max(each) * 1000
        print(f"{name} with {label}: median {median_ms:.0f} ms, worst {worst_ms:.0f} ms")
    print(f"daemon peak with {label}: {peak_bytes(replica) / 1e6:.0f} MB")


def requests(rig):
    """The rig's topic holds a backlog of over five seconds."""
    replica = rig.start()
    rig.counts_on()
    for kind in REQUESTS:
        _hammer(replica, kind, "while a backlog is read", seconds=2.5)
    assert rig.metric("consumer_lag") > 0, "the backlog was too short"
    rig.settled(120)
    for kind in REQUESTS:
        _hammer(replica, kind, "idle")


def _hammer(replica, kind, label, seconds=5):
    """Each connection asks again as soon as it is answered."""
    host, port = replica.url.removeprefix("http://").split(":")
    request, waits_s = REQUESTS[kind], []

    async def ask():
        reader, writer = await asyncio.open_connection(host, port)
        end_s = time.perf_counter() + seconds
        while (started_s := time.perf_counter()) < end_s:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200")
            await reader.readexactly(int(_LENGTH.search(head)[1]))
            waits_s.append(time.perf_counter() - started_s)
        writer.close()

    async def ask_all():
        await asyncio.gather(*(ask() for _ in range(CONNECTIONS)))

    uvloop.run(ask_all())
    p99_ms = np.percentile(waits_s, 99) * 1000
    print(f"{kind}, {label}: {len(waits_s) / seconds:,.0f}/s, p99 {p99_ms:.1f} ms")
