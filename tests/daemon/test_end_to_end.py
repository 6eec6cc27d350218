"""The daemon, on real Kafka and real Redis."""

import json
import random
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import msgspec
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions
from confluent_kafka.admin import ConfigResource
from prometheus_client.parser import text_string_to_metric_families

from banditd.clock import now_ms
from banditd_sim.live.produce import reference_events
from tests.support.model import conversion, impression
from tests.support.oracle import observed
from tests.support.rig import eventually, run_command, traffic


def metrics(replica):
    families = text_string_to_metric_families(replica.get("/metrics").decode())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@pytest.mark.parametrize("replicas", [1, 3])
def test_the_reference_run_is_counted_exactly_however_it_arrives(rig, replicas):
    events = [msgspec.json.encode(event) for event in reference_events("checkout")]
    rng = random.Random(0)
    repeats = rng.sample(events, len(events) // 10)
    events += repeats
    rng.shuffle(events)
    rig.start(replicas)
    eventually(
        lambda: all(any(k[0] == "banditd_consumer_lag" for k in metrics(r)) for r in rig.replicas)
    )
    rig.send(events)
    status = rig.settled()
    counts = {
        arm: (a.impressions, a.conversions)
        for arm, a in status.experiments["checkout"].arms.items()
    }
    assert counts == {"A": (528, 44), "B": (24_755, 2930), "C": (4717, 502)}
    assert status.events.duplicate == len(repeats)
    eventually(lambda: rig.allocation()["weights"]["B"] > 0.95)
    versions = [
        json.loads(m.value())["version"] for m in rig.read_topic(rig.config.allocations_topic)
    ]
    assert versions == sorted(versions)


def test_a_closed_loop_sends_most_traffic_to_the_best_arm(rig):
    rig.start()
    options = ["--rate", 3000, "--duplicates", 0.05, "--reorder", 0.2, "--json"]
    done = run_command("banditd_sim", "produce", "three-arm", "--config", rig.file, *options)
    result = json.loads(done.stdout)
    arms = result["daemon"]["arms"]
    assert sum(arm["impressions"] for arm in arms.values()) == 30_000
    assert arms["B"]["impressions"] > 15_000
    assert result["true_regret"] < 0.6 * result["true_even_split"]


def test_one_allocation_is_on_every_channel(rig):
    channel = rig.redis.pubsub(ignore_subscribe_messages=True)
    key = f"{rig.namespace}:allocation:checkout"
    channel.subscribe(key)
    replica = rig.start()
    document = eventually(lambda: rig.redis.get(key))
    assert json.loads(document)["weights"] == {"A": 0.3334, "B": 0.3333, "C": 0.3333}
    assert eventually(channel.get_message)["data"] == document
    assert replica.get("/v1/allocations/checkout") == document
    assert json.loads(replica.get("/v1/allocations")) == {"checkout": json.loads(document)}
    (record,) = eventually(lambda: rig.read_topic(rig.config.allocations_topic))
    assert (record.key(), record.value()) == (b"checkout", document)
    (settings,) = rig.admin.describe_configs([ConfigResource("topic", record.topic())]).values()
    assert settings.result()["cleanup.policy"].value == "compact"

    url = f"{replica.url}/v1/allocations/checkout"
    with pytest.raises(HTTPError, match="304"):
        urlopen(Request(url, headers={"If-None-Match": urlopen(url).headers["ETag"]}))
    with pytest.raises(HTTPError, match="404"):
        replica.get("/v1/allocations/other")
    assert json.loads(replica.get("/readyz"))["ready"]


def test_status_and_metrics_agree(rig):
    replica = rig.start()
    rig.send_tallied(traffic(2000))
    rig.assert_exact()
    printed = json.loads(rig.command("status", "--json").stdout)
    eventually(lambda: json.loads(replica.get("/v1/status"))["events"] == printed["events"])
    scraped, checkout = metrics(replica), printed["experiments"]["checkout"]
    regret = checkout["regret"]
    assert regret["lower"] <= regret["estimate"] <= regret["upper"]
    assert scraped["banditd_regret_estimate", "checkout"] == pytest.approx(regret["estimate"])
    assert (
        scraped["banditd_arm_impressions", "B", "checkout"] == checkout["arms"]["B"]["impressions"]
    )
    assert scraped["banditd_events", "duplicate"] == printed["events"]["duplicate"] > 0
    assert scraped["banditd_batch_seconds_count",] > 0
    assert f"{checkout['arms']['B']['impressions']:,}" in rig.command("status").stdout


def test_bad_records_are_dead_lettered_and_cost_their_neighbours_nothing(rig):
    bad = {
        b"{oops": "malformed",
        b"\xff\xfe": "malformed",
        json.dumps(impression("u", "Z")).encode(): "unknown_arm",
        json.dumps(impression("u", at="soon")).encode(): "bad_timestamp",
        json.dumps(conversion(None)).encode(): "bad_unit_id",
    }
    good = traffic(300)
    rig.tallied.append((good, now_ms()))
    rig.send([*good[:100], *bad, *good[100:]], key=b"k", headers={"trace": "1"})
    rig.start()
    status = rig.settled()
    assert observed(status) == rig.expected()
    assert (status.events.rejected, status.rejected_by_reason["malformed"]) == (5, 2)
    letters = rig.read_topic(rig.config.dead_letters_topic)
    assert {m.value(): dict(m.headers())["banditd.reason"].decode() for m in letters} == bad
    headers = dict(letters[0].headers())
    assert (letters[0].key(), headers["trace"]) == (b"k", b"1")
    assert (headers["banditd.topic"].decode(), headers["banditd.offset"]) == (rig.topic, b"100")


def test_explore_then_commit_waits_out_the_window_then_commits_for_good(rig):
    ads = {"arms": ["one", "two"], "policy": "etc", "reward": "value", "explore": 2, "window": "2s"}
    rig.settings["experiments"] = {"ads": ads}
    first = rig.start()
    rig.settled()

    def send(prefix, trials):
        at = now_ms()
        for i, (arm, value) in enumerate(trials):
            unit = f"{prefix}{i}"
            rig.send([impression(unit, arm, at + i, "ads"), conversion(unit, at + i, value, "ads")])
        return at

    # The fifth comes after exploration, and would turn the result round.
    at = send("u", [("one", 0.6), ("two", 0.7), ("one", 0.5), ("two", 0.9), ("one", 50)])
    eventually(lambda: rig.allocation("ads")["weights"] == {"one": 0, "two": 1})
    assert rig.allocation("ads")["version"] >= at + 2000
    first.stop()
    second = rig.start()
    send("later", [("one", 100)] * 20)
    assert rig.settled().experiments["ads"].winner == "two"
    time.sleep(1)
    assert json.loads(second.get("/v1/allocations/ads"))["weights"] == {"one": 0, "two": 1}


def test_sigterm_leaves_the_group_and_a_restart_goes_on(rig):
    first = rig.start()
    rig.send_tallied(sent := traffic(20_000))
    rig.settled()
    first.stop()
    assert first.child.returncode == 0
    assert not rig.admin.describe_consumer_groups([rig.namespace])[rig.namespace].result().members
    group = rig.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(rig.namespace)])
    assert sum(p.offset for p in group[rig.namespace].result().topic_partitions) == len(sent)
    assert rig.allocation()["weights"]
    rig.send_tallied(traffic(5000))
    rig.start()
    rig.assert_exact()
