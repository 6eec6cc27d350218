"""All of a Redis as JSON. `python -m tests.stored.snapshot` writes one of today's format.

A snapshot of a released format is never rewritten: later releases must open it as it is.
"""

import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import redis
from msgspec.structs import replace

from banditd.experiments.entry import Exploration
from banditd.policy.allocate import next_allocation
from banditd.publish.analysis import Analysis
from banditd.store.allocations import swap_allocations
from banditd.store.catalog import change_catalog
from banditd.store.connection import FORMAT
from banditd.store.notices import set_notice
from banditd_sim.demo.redis_server import RedisServer
from tests.support.direct import T0, Direct
from tests.support.model import conversion, impression

FOUND = SimpleNamespace(preferred=np.array([0.25, 0.75]), breached=(), splits=())
FOLDER = Path(__file__).parent
EXPERIMENTS = {
    "checkout": {"arms": ["A", "B"], "min_weights": {"A": 0.1}},
    "revenue": {"arms": ["A", "B"], "reward": "value", "window": "1h", "goal": "sale"},
    "decided": {"arms": ["A", "B"], "policy": "etc", "explore": 1},
}


def open_snapshot(url):
    return Direct(url, EXPERIMENTS, "stored", shards=2)


def load(client, path):
    for key, (kind, content) in json.loads(path.read_text()).items():
        if kind == "string":
            client.set(key, _bytes(content))
        elif kind == "hash":
            client.hset(key, mapping={_bytes(f): _bytes(value) for f, value in content.items()})
        else:
            client.zadd(key, content)


def _dump(client, key):
    kind = client.type(key).decode()
    if kind == "string":
        return kind, _text(client.get(key))
    if kind == "hash":
        return kind, {_text(field): _text(value) for field, value in client.hgetall(key).items()}
    return kind, {_text(name): score for name, score in client.zrange(key, 0, -1, withscores=True)}


def _text(data):
    return data.decode("latin-1")


def _bytes(text):
    return text.encode("latin-1")


def _fill(direct):
    store = direct.store
    for i in range(100):
        unit, anonymous_id = (None, 7) if i % 20 == 7 else (i % 20, None)  # it logs in later
        shown = impression(unit, "AB"[i % 2], T0 - i, anonymous_id=anonymous_id)
        direct.feed([shown, conversion(i % 5, T0)])
    direct.snapshot()
    Analysis(store, compacting=True).update(direct.catalog.live, T0 + 10**9)
    direct.feed([impression("shown", "B", T0, "revenue"), impression("paid", "A", T0, "revenue")])
    direct.feed([conversion("paid", T0, 2.5, "revenue"), conversion("early", T0, 4, "revenue")])
    direct.feed([b"garbage"])
    decided = replace(direct.catalog.find("decided"), winner="B", exploration=Exploration(T0, T0))
    allocations = {
        entry.name: msgspec.json.encode(next_allocation(entry, FOUND, None, T0))
        for entry in change_catalog(store, direct.catalog, lambda _: [decided]).live
    }
    swap_allocations(store, {}, allocations)
    set_notice(store, "events:0", "a notice")


def write(url, path):
    """Fills an empty Redis, and saves all of it."""
    _fill(open_snapshot(url))
    client = redis.Redis.from_url(url)
    keys = {key.decode(): _dump(client, key) for key in sorted(client.keys())}
    with path.open("x") as file:
        json.dump(keys, file, indent=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        write(server.url, FOLDER / f"format-{FORMAT}.json")
