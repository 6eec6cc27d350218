"""Redis stalls, forgets, fills up and fails over."""

import json
import time

import msgspec
import pytest
from confluent_kafka import TopicPartition

from banditd.clock import now_ms
from banditd.model.counts import IMPRESSIONS
from banditd.publish.evidence import EVIDENCE_HEADER, Evidence
from banditd_sim.demo.process import free_port
from banditd_sim.demo.redis_server import RedisServer
from examples.edges.http_reader import HttpReader
from examples.edges.redis_reader import RedisReader
from tests.support.oracle import observed
from tests.support.rig import Rig, eventually, traffic, wait_for
from tests.support.topologies import DURABLE, Sentinels, aof_of, client, frozen, tear_aof


@pytest.fixture
def server(own, tmp_path):
    return own(RedisServer(tmp_path, *DURABLE))


@pytest.fixture
def rig(own, tmp_path, brokers, server):
    return own(Rig(tmp_path, brokers, server.url))


def test_a_call_that_runs_after_its_caller_gave_up_is_counted_once(rig, server):
    rig.start()
    with rig.under_load():
        rig.counts_on()
        with frozen(server):
            rig.says("counting waits")
        rig.counts_on()
    rig.assert_exact()


def test_what_a_torn_aof_lost_is_counted_again(rig, server):
    rig.start(2)
    with rig.under_load():
        rig.counts_on()
        length = aof_of(server).stat().st_size
        eventually(lambda: aof_of(server).stat().st_size > length + 100_000)
        tear_aof(server, length + 1000)
        server.start()
        rig.counts_on()
    rig.assert_exact()


def test_what_a_stale_replica_missed_is_counted_again(own, tmp_path, rig):
    sentinels = own(Sentinels(tmp_path))
    rig.settings["redis"] = sentinels.settings
    rig.start(2)
    with rig.under_load():
        rig.counts_on()
        sentinels.cut_off_replica()
        rig.settled()
        version = rig.allocation()["version"]
        sentinels.fail_over()
        rig.counts_on()
    rig.assert_exact()
    eventually(lambda: rig.allocation()["version"] >= version)


@pytest.mark.parametrize(
    "protocol",
    [{"session.timeout.ms": 3000}, {"group.protocol": "consumer"}],
    ids=["classic", "848"],
)
def test_an_outage_longer_than_the_poll_interval_and_across_a_rebalance(rig, server, protocol):
    rig.settings["kafka"]["client"] = protocol | {"max.poll.interval.ms": 3000}
    rig.start(2)
    leaver, stayer = rig.replicas
    readers = [
        RedisReader(server.url, "checkout", rig.namespace),
        HttpReader(stayer.url, "checkout"),
    ]
    with rig.under_load():
        rig.counts_on()
        eventually(lambda: all(reader.refresh() for reader in readers))
        with frozen(server):  # calls hang, which is harder on a consumer than a refusal
            time.sleep(6)
        server.stop()
        leaver.stop()
        time.sleep(4)
        assert json.loads(stayer.get("/readyz")) == {"ready": True, "counting": False}
        assert json.loads(stayer.get("/v1/allocations/checkout"))["weights"]
        assert all(reader.refresh()["weights"] for reader in readers)
        server.start()
        rig.counts_on()
    rig.assert_exact()
    stayer.stop()
    assert readers[1].refresh()["weights"]


@pytest.mark.parametrize("command", ["APPEND", "HSET", "HINCRBY", "ZADD"])
def test_a_command_that_is_denied_and_later_allowed_loses_and_doubles_nothing(rig, command):
    rig.start()
    rig.send_tallied(traffic(100))
    rig.settled()
    rig.redis.execute_command("ACL", "SETUSER", "default", f"-{command}")
    rig.send_tallied(traffic(100))
    rig.says(f"may not run {command}")
    rig.redis.execute_command("ACL", "SETUSER", "default", f"+{command}")
    rig.assert_exact()
    assert rig.status().events.impression == 200


def test_a_full_redis_holds_events_back_until_there_is_room(rig):
    rig.start()
    rig.redis.config_set("maxmemory", rig.redis.info()["used_memory"] + 1_000_000)
    rig.send_tallied(traffic(160_000))
    rig.says("is full")
    assert rig.status().events.impression < 160_000
    assert rig.command("conclude", "checkout", "B").stdout.endswith("published\n")
    assert rig.metric("consumer_lag") > 0
    rig.redis.config_set("maxmemory", 0)
    rig.assert_exact()


@pytest.mark.parametrize("while_down", [False, True])
def test_an_emptied_redis_is_rebuilt_while_the_last_allocation_stands(rig, while_down):
    rig.settings["experiments"]["done"] = {"arms": ["A", "B", "C"]}
    replica = rig.start()
    rig.command("conclude", "done", "C")
    # A minute old, since reading the last few seconds counts as live and holds no weights.
    rig.send_tallied(traffic(30_000, ("checkout", "done")), timestamp=now_ms() - 60_000)
    rig.assert_exact()
    arms = rig.status().experiments["checkout"].arms
    learnt = pytest.approx({name: arm.prob_best for name, arm in arms.items()}, abs=0.02)
    eventually(lambda: rig.allocation()["weights"] == learnt)
    before = eventually(lambda: rig.latest_on_topic() == rig.allocation() and rig.allocation())
    if while_down:
        replica.kill()
    replica.log.write_text("")
    rig.redis.flushall()
    if while_down:
        replica.start()
    rig.says("rebuilding")
    rig.says("retention has removed nothing")
    rig.assert_exact()
    assert eventually(rig.allocation)["version"] >= before["version"]
    assert rig.allocation()["weights"] == learnt
    for record in rig.read_topic(rig.config.allocations_topic):
        published = json.loads(record.value())
        if record.key() == b"checkout" and published["version"] >= before["version"]:
            assert published["weights"] == learnt
    assert rig.allocation("done")["weights"]["C"] == 1


def test_a_rebuild_says_when_retention_made_it_partial(rig):
    replica = rig.start()
    rig.send(traffic(100), partition=0)
    rig.settled()
    wait_for(rig.admin.delete_records([TopicPartition(rig.topic, 0, 50)]))
    rig.redis.flushall()
    eventually(lambda: any("from offset 50" in notice for notice in replica.status().notices))


def test_counts_that_kafka_no_longer_has_outlive_redis_being_emptied_twice(rig):
    replica = rig.start()
    rig.command("pause", "checkout")  # evidence is saved though the weights do not move
    rig.send_tallied(traffic(1000), partition=0)
    rig.settled()

    def saved_trials():
        last = rig.read_topic(rig.config.allocations_topic)[-1]
        evidence = msgspec.msgpack.decode(dict(last.headers())[EVIDENCE_HEADER], type=Evidence)
        return evidence.counts.amounts[:, IMPRESSIONS].sum()

    def is_whole():
        return rig.catalog().revision and observed(rig.status()).arms == rig.expected().arms

    eventually(lambda: saved_trials() == 1000)
    wait_for(rig.admin.delete_records([TopicPartition(rig.topic, 0, 700)]))
    rig.redis.flushall()
    eventually(is_whole)
    assert any("carried over" in notice for notice in rig.status().notices)

    replica.kill()
    rig.redis.flushall()
    rig.send_tallied(traffic(300), partition=1)
    replica.start()
    eventually(is_whole)
    eventually(lambda: saved_trials() == 1300)
    assert "Traceback" not in rig.logs()


def test_an_evicting_policy_is_refused_with_the_fix(rig, server):
    client(server).config_set("maxmemory-policy", "allkeys-lru")
    rig.settings["http"] = {"port": free_port()}
    done = rig.command("run")
    assert done.returncode == 1
    assert "set it to noeviction" in done.stderr
