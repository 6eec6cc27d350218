"""No restore of Redis, and no outage of Kafka, undoes a decision."""

import json
import shutil

import pytest
from msgspec.structs import replace

from banditd.commands import manage, recount
from banditd.errors import Unavailable
from banditd.experiments.catalog import Catalog, applying
from banditd.experiments.merging import merged
from banditd.store.catalog import change_catalog, read_catalog, sync_catalog
from banditd.store.connection import Store
from banditd_schemas.experiment import Experiment
from banditd_sim.demo.process import free_port
from banditd_sim.demo.redis_server import RedisServer
from tests.support.direct import Direct
from tests.support.oracle import observed
from tests.support.rig import Rig, eventually, traffic

ARMS = {"arms": ["A", "B", "C"]}


def test_a_decision_made_since_the_last_refresh_is_on_the_topic_after_a_clean_stop(rig):
    replica = rig.start()
    rig.settled()
    eventually(rig.latest_on_topic)
    change_catalog(
        Store(rig.config), Catalog(), lambda c: [replace(c.find("checkout"), winner="B")]
    )
    replica.stop()
    assert rig.latest_on_topic()["weights"] == {"A": 0, "B": 1, "C": 0}


def test_decisions_and_counts_outlast_a_restore_from_an_older_rdb(own, tmp_path, brokers):
    server = own(RedisServer(tmp_path))
    rig = own(Rig(tmp_path, brokers, server.url))
    experiments = rig.settings["experiments"]
    experiments |= {"gone": ARMS, "again": ARMS}
    old_file = dict(experiments)
    replica = rig.start()
    rig.send(traffic(300, ["gone", "again", "newer"]))  # none of these may be counted in the end
    rig.send_tallied(traffic(300))
    rig.settled()
    rig.redis.save()
    shutil.copy(server.folder / "dump.rdb", tmp_path / "old.rdb")

    rig.send(traffic(100, ["again", "newer"]))
    rig.settled()
    manage.conclude(rig.config, "checkout", "B")
    for name in ("gone", "again"):
        manage.delete(rig.config, name, lambda: True)
    del experiments["gone"]
    experiments["newer"] = ARMS
    manage.apply(rig.config, dry_run=False)
    rig.send_tallied(traffic(600, list(experiments)))
    rig.settled()
    replica.stop()
    version = rig.latest_on_topic()["version"]

    def restore():
        server.kill()
        shutil.copy(tmp_path / "old.rdb", server.folder / "dump.rdb")
        server.start()
        eventually(lambda: "gone" in rig.status().experiments)

    restore()
    rig.settings["experiments"] = old_file
    replica = rig.start()
    rig.settings["experiments"] = experiments
    assert rig.settled().experiments.keys() == experiments.keys()
    assert rig.allocation()["weights"] == {"A": 0, "B": 1, "C": 0}
    assert rig.allocation()["version"] >= version
    assert rig.allocation("gone") == {}
    assert_counts_are_exact(rig)

    replica.stop()
    restore()
    experiments["newest"] = ARMS  # a command comes first, and must not reuse a number
    assert rig.command("apply", "--dry-run").stdout.count("+ ") == 1
    assert "gone" in rig.status().experiments
    rig.command("pause", "newer")
    del experiments["newest"]
    rig.start()
    found = rig.settled().experiments
    assert {name: each.state for name, each in found.items()} == {
        "checkout": "concluded",
        "again": "running",
        "newer": "paused",
    }
    assert_counts_are_exact(rig)
    versions = [
        json.loads(record.value())["version"]
        for record in rig.read_topic(rig.config.allocations_topic)
        if record.key() == b"checkout"
    ]
    assert versions == sorted(versions)


def assert_counts_are_exact(rig):
    """The outcomes differ, as some events were for experiments that are gone."""
    assert observed(rig.settled()).arms == rig.expected().arms


def test_without_kafka_a_command_changes_only_a_redis_that_a_replica_tends(redis_url, monkeypatch):
    monkeypatch.setattr("banditd.kafka.cluster._TIMEOUT_S", 0.2)
    monkeypatch.setattr(manage, "_PATIENCE_S", 0)
    kafka = {"brokers": f"127.0.0.1:{free_port()}", "topics": ["events"]}
    direct = Direct(redis_url, kafka=kafka)
    config, store = direct.config, direct.store
    empty = replace(config, namespace=f"{config.namespace}-empty")
    for command in (
        lambda: manage.apply(empty, dry_run=False),
        lambda: manage.apply(config, dry_run=False),
        lambda: manage.pause(config, "checkout"),
        lambda: manage.delete(config, "checkout", lambda: True),
        lambda: recount.recount(config, "checkout", wait=False),
    ):
        with pytest.raises(Unavailable, match=r"cannot reach Kafka.*nothing was changed"):
            command()
    assert store.one("KEYS", f"{empty.namespace}*") == []
    assert read_catalog(store, Catalog()) == direct.catalog

    store.one("SET", store.key(0, "lease"), "a replica")
    manage.pause(config, "checkout")
    assert read_catalog(store, Catalog()).find("checkout").paused


def test_a_replica_keeps_its_decisions_when_a_restored_redis_is_changed_first(redis_url):
    direct = Direct(redis_url, {"checkout": ARMS, "ads": ARMS})
    store, state = direct.store, direct.store.key(0, "state")
    saved = store.one("HGETALL", state)
    known = change_catalog(store, Catalog(), lambda c: [replace(c.find("checkout"), winner="B")])
    store.run([("HSET", state, *item) for item in saved.items()])
    eventually(lambda: change_catalog(store, Catalog(), pause_ads).revision > known.revision)

    sync_catalog(store, known)
    catalog = read_catalog(store, Catalog())
    assert (catalog.find("checkout").winner, catalog.find("ads").paused) == ("B", True)


def pause_ads(catalog):
    return [replace(catalog.find("ads"), paused=True)]


def test_two_experiments_that_were_given_one_number_are_counted_apart():
    def adding(name, at):
        return Catalog().updated(applying(Catalog(), {name: Experiment(("A", "B"))}), at)

    catalog = merged(adding("stored", 2), adding("mirrored", 1).live)
    assert {entry.name: entry.number for entry in catalog.live} == {"stored": 1, "mirrored": 2}
    assert merged(catalog, adding("mirrored", 1).live) is catalog
