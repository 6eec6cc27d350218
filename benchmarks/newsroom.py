"""Experiments that come and go by the hundred."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event
from urllib.request import Request, urlopen

from banditd.experiments.catalog import Catalog, applying
from banditd.store.catalog import change_catalog
from banditd.store.connection import Store
from banditd_schemas.experiment import Experiment
from tests.support.rig import eventually, traffic, used_bytes

TOKEN = "benchmark-token-0123456789"
_DAY_S = 4
_TESTS_A_DAY = 300


@contextmanager
def creating(replica):
    """One experiment a second over HTTP, each timed until an edge is given it."""
    done, waits_s = Event(), []

    def create():
        replica.wait_until_ready()
        for number in count():
            if done.wait(1 - (waits_s[-1][1] if waits_s else 0)):
                return
            body, url = b'{"arms": ["A", "B"]}', f"{replica.url}/v1/experiments/new{number}"
            headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
            started_s = time.monotonic()
            urlopen(Request(url, body, headers, method="PUT")).close()
            answered_s = time.monotonic()
            eventually(lambda number=number: replica.get(f"/v1/allocations/new{number}"))
            waits_s.append((answered_s - started_s, time.monotonic() - started_s))

    with ThreadPoolExecutor(1) as thread:
        created = thread.submit(create)
        try:
            yield
        finally:
            done.set()
            created.result()
    for what, times_s in zip(("answered", "served"), zip(*waits_s, strict=True), strict=True):
        print(f"a PUT is {what} in {statistics.median(times_s):.3f} s, at most {max(times_s):.3f}")


def month(rig):
    """A day passes in a few seconds, and so does each day for which an archived test is listed."""
    week_ms = 7 * _DAY_S * 1000
    shorter = f"from banditd.experiments import entry; entry.LISTED_AFTER_ARCHIVING_MS = {week_ms}"
    replica, store = rig.start(prelude=shorter), Store(rig.config)
    test = Experiment(tuple("ABC"), ends=f"{_DAY_S / 2}s", window=f"{_DAY_S / 4}s")
    print("| Day | Listed | Replica, MB | Redis, MB | Scrape, ms | SDK payload, kB |")
    print("|--:|--:|--:|--:|--:|--:|")
    for day in range(1, 31):
        started_s = time.monotonic()
        tests = {f"headline-{day}-{i}": test for i in range(_TESTS_A_DAY)}
        change_catalog(store, Catalog(), lambda now, tests=tests: applying(now, tests))
        rig.send(traffic(100 * _TESTS_A_DAY, list(tests)))
        if day % 5 == 0:
            asked_s = time.monotonic()
            replica.get("/metrics")
            scrape_ms = (time.monotonic() - asked_s) * 1000
            payload = replica.get(f"/api/features/{rig.namespace}")
            sizes = used_bytes(replica) / 1e6, rig.redis.info("memory")["used_memory"] / 1e6
            figures = (
                day,
                len(json.loads(payload)["features"]),
                *sizes,
                scrape_ms,
                len(payload) / 1e3,
            )
            print("|", " | ".join(f"{each:,.0f}" for each in figures), "|")
        time.sleep(max(started_s + _DAY_S - time.monotonic(), 0))
