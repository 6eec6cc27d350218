"""Replicas with different files, or of different releases, count as one."""

import json
import time

import msgspec
import pytest
from msgspec.structs import replace

from banditd.commands import manage
from banditd.errors import UserError
from banditd.experiments.catalog import Catalog, applying, applying_each, recounting
from banditd.experiments.stored import decode_entry
from banditd.store.catalog import change_catalog, read_catalog
from banditd.store.checkpoints import Coverage, Job
from banditd.store.connection import Store
from banditd_schemas.config import Events
from banditd_schemas.experiment import Experiment, Metric
from banditd_sim.demo.topics import create_topics
from tests.support.direct import Direct
from tests.support.rig import eventually, traffic

ARMS = {"arms": ["A", "B", "C"]}


def send_as_purchases(rig, events):
    rig.tallied.append((events, time.time_ns() // 10**6))
    rig.send([e | {"type": "purchase"} if e["type"] == "conversion" else e for e in events])


def test_every_replica_reads_by_the_newest_mapping_until_apply_goes_back(rig):
    old = rig.start()
    rig.settings["events"] = {"conversions": ["conversion", "purchase"]}
    new = rig.start()
    eventually(lambda: len(rig.catalog().inputs.applied) == 2)
    send_as_purchases(rig, traffic(2000))
    rig.assert_exact()
    assert rig.metric("records_read_total", old) > 0

    new.stop()
    old.stop()
    del rig.settings["events"]
    rig.start()
    send_as_purchases(rig, traffic(500))
    rig.assert_exact()
    assert "started with an earlier [events]" in rig.status().notices[0]

    assert "~ events.conversions" in rig.command("apply").stdout
    rig.send([{"type": "purchase", "unit_id": "u", "experiment": "checkout"}])
    status = rig.settled()
    assert (status.events.ignored, status.notices) == (1, [])


def test_a_topic_is_added_and_removed_in_a_rolling_deploy(rig):
    def clocks():
        keys = rig.redis.zrange(Store(rig.config).key(0, "clocks"), 0, -1)
        return {key.decode().rpartition(":")[0] for key in keys}

    other = f"{rig.namespace}-a"  # it sorts first, so the shard goes with its partition
    create_topics(rig.config.kafka.brokers, {other: 2})
    rig.start()
    rig.send_tallied(traffic(500))
    rig.settings["kafka"]["topics"] = [rig.topic, other]
    rig.start().stop()
    rig.send_tallied(traffic(500), topic=other)
    rig.assert_exact()  # by the replica whose file lacks the topic

    unfinished = Coverage(1, (Job((1,), 0, 0, 10),)).encode()
    rig.redis.hset(Store(rig.config).key(0, "history"), f"{rig.topic}:9", unfinished)
    rig.settings["kafka"]["topics"] = [other]
    rig.start()
    rig.send_tallied(traffic(500), topic=other)
    rig.assert_exact()
    eventually(lambda: clocks() == {other})  # a clock that stood still would stop all forgetting
    eventually(lambda: rig.status().experiments["checkout"].history is None)
    fights = rig.logs().count("was changed by another")
    with rig.under_load(topic=other):
        time.sleep(3)
    rig.assert_exact()
    assert rig.logs().count("was changed by another") <= fights + 1

    rig.settings["kafka"]["topics"] = ["misspelt"]
    for command in ("run", "apply"):
        assert "'misspelt' does not exist" in rig.command(command).stderr
    assert rig.catalog().inputs.topics == (other,)


def test_a_refused_edit_holds_back_only_its_own_experiment(rig):
    rig.start().stop()
    rig.settings["experiments"] = {"checkout": ARMS | {"window": "1h"}, "ads": ARMS}
    replica = rig.start()
    assert "experiments.checkout.window: cannot change" in rig.status().notices[0]
    assert "checkout keeps its stored definition" in replica.log.read_text()
    assert rig.catalog().find("checkout").definition.window == "24h"

    rig.settings["experiments"]["checkout"] = ARMS
    rig.send_tallied(traffic(500, ["checkout", "ads"]))
    rig.assert_exact()
    manage.apply(rig.config, dry_run=False)
    assert rig.status().notices == []


def test_a_name_that_clashes_is_refused_alone():
    two = Experiment(("A", "B"))
    catalog = Catalog().updated(applying(Catalog(), {"ads": two}), 1)
    changed, refused = applying_each(catalog, dict.fromkeys(["a", "ADS", "b"], two))
    assert ([entry.name for entry in changed], list(refused)) == (["a", "b"], ["ADS"])


def as_a_newer_release(store, edit):
    state = store.key(0, "state")
    document = json.loads(store.one("HGET", state, "catalog"))
    edit(document)
    document["revision"] = document["counting_revision"] = revision = document["revision"] + 1
    fields = "catalog", json.dumps(document), "revision", revision, "counting_revision", revision
    store.one("HSET", state, *fields)


@pytest.mark.parametrize(
    "newer",
    [
        {"future": 1},
        {"policy": "future"},
        {"metrics": {"m": {"goal": "g", "window": "1h", "future": 1}}},
    ],
)
def test_what_a_newer_release_stored_outlasts_a_rewrite_by_an_older_one(
    redis_url, monkeypatch, newer
):
    direct = Direct(redis_url, {"checkout": ARMS | {"window": "1h"}, "ads": ARMS})
    store, written = direct.store, ARMS | {"window": "1h"} | newer

    def edit(document):
        document["entries"]["checkout"] |= {"definition": written, "decided": 2}
        document["more"] = 3

    as_a_newer_release(store, edit)
    change_catalog(store, Catalog(), lambda now: [replace(now.find("ads"), paused=True)])
    catalog = read_catalog(store, Catalog())
    entry = catalog.find("checkout")
    assert (entry.definition.window, entry.paused) == ("1h", True)
    assert entry.definition.metrics.keys() == newer.get("metrics", {}).keys()
    assert entry.unread == {"definition": written, "decided": 2, "paused": False}
    assert catalog.unread == {"more": 3}
    assert decode_entry(msgspec.json.encode(entry)) == entry

    with pytest.raises(UserError, match="a newer release defined it"):
        applying(catalog, {"checkout": replace(entry.definition, floor=0.5)})
    replaced = recounting(entry, Experiment(("A", "B")))
    assert (replaced.unread, replaced.state) == ({}, "running")


def test_a_release_that_knows_the_keys_reads_what_an_older_one_set_aside():
    (entry,) = Catalog().updated(applying(Catalog(), {"e": Experiment(("A", "B"))}), 1).live
    definition = {"arms": ["A", "B"], "floor": 0.5}
    rewritten = replace(entry, paused=True, unread={"definition": definition, "paused": False})
    found = decode_entry(msgspec.json.encode(rewritten))
    assert found == replace(entry, definition=Experiment(("A", "B"), floor=0.5))


def test_an_older_replica_runs_on_and_says_what_it_cannot_read(rig):
    rig.start()
    store = Store(rig.config)
    as_a_newer_release(store, lambda d: d["entries"]["checkout"]["definition"].update(future=1))
    rig.send_tallied(traffic(500))
    rig.assert_exact()
    assert "checkout was defined by a newer release" in rig.status().notices[0]

    as_a_newer_release(store, lambda d: d["inputs"]["mapping"].update(future="."))
    rig.says("mapping is of a newer release")
    before = rig.status().events
    rig.send_tallied(traffic(500))
    time.sleep(1)
    assert rig.status().events == before
    manage.apply(rig.config, dry_run=False)
    rig.assert_exact()


def test_no_default_changes_the_meaning_of_what_is_stored():
    """Keys at their defaults are not stored. To change a default, raise the stored format."""
    pinned = {
        Experiment: {
            "policy": "thompson",
            "reward": "binary",
            "window": "24h",
            "clock_skew": "5s",
            "refunds": "refund",
            "better": "higher",
            "prior": (1, 1),
            "floor": 0.01,
        },
        Metric: {"reward": "binary", "better": "higher"},
        Events: {
            **{key: key for key in ("type", "experiment", "arm", "event_id", "timestamp", "value")},
            "unit_id": ("unit_id", "anonymous_id"),
            "impressions": ("impression",),
            "conversions": ("conversion",),
        },
    }
    for kind, defaults in pinned.items():
        fields = msgspec.structs.fields(kind)
        assert {f.name: f.default for f in fields if f.name in defaults} == defaults
    assert Experiment(("A", "B")).remember_ms == 30 * 86_400_000


# As with a partition that has no leader: any question about it takes 5 s, and gets no answer.
LEADERLESS = """import threading, time, traceback
from banditd.kafka.cluster import Cluster
ask = Cluster._offsets
def offsets(self, partitions, spec):
    led = [p for p in partitions if not p.endswith("-events:2")]
    if led != partitions:
        if threading.current_thread() is not threading.main_thread():
            time.sleep(5)
        elif any(f.filename.endswith("ingest/loop.py") for f in traceback.extract_stack()):
            print("ingest waited", flush=True)
    return ask(self, led, spec)
Cluster._offsets = offsets"""


def test_ingest_never_waits_for_a_partition_with_no_leader(rig):
    rig.start(prelude=LEADERLESS)
    with rig.under_load(partition=0):
        rig.counts_on()
        rig.settings["experiments"]["ads"] = ARMS | {"starts": "2020-01-01T00:00:00Z"}
        rig.send(traffic(100, ["ads"]), partition=1)
        rig.counts_on()
        manage.apply(rig.config, dry_run=False)
        eventually(lambda: rig.status().experiments["ads"].arms["A"].impressions)
        rig.counts_on()
    assert "ingest waited" not in rig.logs()
