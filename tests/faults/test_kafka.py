"""The broker restarts, and logs grow, shrink and hold what is not an event."""

import shutil
import time
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic

from banditd.errors import BadRecord
from banditd.ingest.dead_letters import DeadLetters
from banditd.kafka.cluster import Cluster
from banditd_sim.demo.topics import create_topics
from examples.edges.kafka_reader import KafkaReader
from tests.support.direct import DAY, PARTITION, messages
from tests.support.kafka_server import KafkaServer
from tests.support.oracle import observed
from tests.support.rig import Rig, eventually, traffic, wait_for
from tests.support.topologies import RESTARTABLE, frozen


def skip_after(rig, words, *, rereads=False):
    """Sees the halt announced with weights still served, then gives the command that it offers."""
    replica = rig.replicas[-1]
    eventually(lambda: any(words in notice for notice in replica.status().notices))
    assert "banditd skip-lost" in rig.logs()
    assert rig.metric("halted_partitions") > 0
    assert b'"weights"' in replica.get("/v1/allocations/checkout")
    assert words in rig.command("skip-lost").stdout
    got, expected = observed(rig.settled()), rig.expected()
    if rereads:  # what was read before the halt comes again, as duplicates
        got.outcomes["repeat"] = min(got.outcomes["repeat"], expected.outcomes["repeat"])
    assert got == expected
    assert any("went on from" in notice and words in notice for notice in rig.status().notices)
    assert rig.command("skip-lost").stdout == "no partition is halted\n"


def test_the_broker_is_killed_and_restarts(own, tmp_path, redis_url):
    kafka = own(KafkaServer(tmp_path, RESTARTABLE))
    rig = own(Rig(tmp_path, kafka.brokers, redis_url))
    rig.start(2)
    reader = KafkaReader(kafka.brokers, "checkout", rig.namespace)
    with rig.under_load():
        rig.counts_on()
        eventually(reader.refresh)
        kafka.kill()
        rig.says("cannot reach Kafka")
        assert reader.refresh()["weights"]
        kafka.start()
        rig.counts_on()
    rig.assert_exact()
    eventually(lambda: reader.refresh() == rig.allocation())
    reader.consumer.close()


def test_a_broker_that_lost_its_tail_and_wrote_another_is_noticed(own, tmp_path, redis_url):
    kafka = own(KafkaServer(tmp_path, RESTARTABLE))
    rig = own(Rig(tmp_path, kafka.brokers, redis_url, partitions=1))
    log, replica = tmp_path / "kafka" / f"{rig.topic}-0", rig.start()
    rig.send_tallied(traffic(100))
    shutil.copytree(log, tmp_path / "backup")
    rig.send_tallied(traffic(100))
    rig.assert_exact()
    replica.stop()
    kafka.kill()
    shutil.rmtree(log)
    shutil.move(tmp_path / "backup", log)
    kafka.start()
    rig.producer = rig.new_producer()
    rig.send_tallied(traffic(500))
    rig.start()
    skip_after(rig, "Kafka lost offsets")


def test_added_partitions_are_read_from_their_start(rig):
    rig.start()
    rig.send_tallied(traffic(100))
    rig.settled()
    wait_for(rig.admin.create_partitions([NewPartitions(rig.topic, 5)]))
    eventually(lambda: len(rig.producer.list_topics(rig.topic).topics[rig.topic].partitions) == 5)
    rig.send_tallied(traffic(500), partition=4)
    rig.assert_exact()


def test_lag_reaches_zero_behind_markers_and_aborted_transactions(rig):
    rig.start()
    rig.producer = rig.new_producer(**{"transactional.id": rig.namespace})
    rig.producer.init_transactions()
    for send, end in (
        (rig.send_tallied, rig.producer.commit_transaction),
        (rig.send, rig.producer.abort_transaction),
    ):
        rig.producer.begin_transaction()
        send(traffic(500))
        end()
        rig.assert_exact()
        eventually(lambda: rig.metric("consumer_lag") == 0)


def test_batches_of_only_tombstones_or_only_garbage_are_passed(rig):
    rig.start()
    rig.send([None] * 15_000, key=b"k")
    assert rig.settled().events.ignored == 15_000
    rig.send([b"\xff{", b""] * 7500)
    rig.send_tallied(traffic(100))
    rig.assert_exact()
    assert rig.status().events.rejected == 15_000
    assert len(rig.read_topic(rig.config.dead_letters_topic)) == 15_000


def test_unwritable_output_topics_stop_neither_counts_nor_weights(rig):
    rig.start()
    topics = rig.config.dead_letters_topic, rig.config.allocations_topic
    for topic in topics:
        rig.set_topic(topic, "max.message.bytes", "1")
    with rig.under_load():
        eventually(lambda: rig.send(["garbage"]) or f"write to '{topics[0]}'" in rig.logs())
        rig.says(f"cannot write to '{topics[1]}'")
    rig.assert_exact()
    assert rig.metric("kafka_write_failures_total") >= 2
    rig.set_topic(topics[1], "max.message.bytes", "1000000")
    eventually(lambda: rig.latest_on_topic() == rig.allocation())
    rig.set_topic(topics[0], "max.message.bytes", "1000000")
    rejected = rig.status().events.rejected
    eventually(lambda: len(rig.read_topic(topics[0])) == rejected > 0)


def test_unwritten_dead_letters_wait_within_bounds_of_size_and_time(monkeypatch, caplog):
    tried, outbox = [], Mock()

    def fail(message, _, on_failure):
        tried.append(message.offset())
        on_failure()

    outbox.send_dead_letter = fail
    monkeypatch.setattr("banditd.ingest.dead_letters.Outbox", lambda *_: outbox)
    letters, now_s = DeadLetters(Mock()), time.monotonic()
    faults = dict.fromkeys(range(20), BadRecord("not_json", ""))
    letters.send(messages([bytes(1 << 20)] * 20), faults, {PARTITION: ""})
    for later_s in (10, 10.5, 4000, 5000):
        letters.poll(now_s + later_s)
    assert tried == [*range(20), *range(5, 20)]
    assert caplog.text.count("is given up") == 20


def test_kafka_is_not_asked_for_the_offsets_of_a_partition_with_no_leader(rig):
    cluster = Cluster(rig.config)
    partitions = eventually(lambda: cluster.partitions([rig.topic]))
    eventually(lambda: len(cluster.ends(partitions)) == 3)
    metadata = rig.admin.list_topics(rig.topic, 10)
    metadata.topics[rig.topic].partitions[2].leader = -1
    cluster._admin = admin = Mock(wraps=cluster._admin, list_topics=lambda *_, **__: metadata)
    assert cluster.ends(partitions).keys() == set(partitions[:2])
    assert {place.partition for place in admin.list_offsets.call_args.args[0]} == {0, 1}


@pytest.mark.parametrize("case", ["new", "existing", "delete.retention.ms", "segment.ms"])
def test_tombstones_last_and_a_refused_setting_costs_no_other(rig, case):
    cluster, topic = Cluster(rig.config), rig.config.allocations_topic
    if case == "existing":
        old = {"cleanup.policy": "compact", "segment.ms": "600000"}
        wait_for(rig.admin.create_topics([NewTopic(topic, 1, 1, config=old)]))
        eventually(lambda: cluster.partitions([topic]))
    elif case != "new":
        refusal = KafkaException(KafkaError(KafkaError.POLICY_VIOLATION))

        def create_topics(topics, **options):
            if case in topics[0].config:
                raise refusal
            return rig.admin.create_topics(topics, **options)

        cluster._admin = Mock(wraps=cluster._admin, create_topics=create_topics)
        cluster._admin.incremental_alter_configs.side_effect = refusal
    cluster.create_outputs()
    eventually(lambda: cluster.partitions([topic]))
    wanted = {
        "cleanup.policy": "compact",
        "segment.ms": "600000",
        "delete.retention.ms": str(700 * DAY),
    }

    def lacking():
        (answer,) = rig.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {key for key, value in wanted.items() if answer.result()[key].value != value}

    eventually(lambda: lacking() == wanted.keys() & {case})


def test_retention_past_the_checkpoint_halts_the_partition_until_told(rig):
    replica = rig.start()
    rig.send_tallied(counted := traffic(100), partition=0)
    rig.settled()
    replica.stop()
    rig.send(lost := traffic(50), partition=0)
    rig.send_tallied(traffic(100), partition=0)
    rig.send_tallied(traffic(100), partition=1)
    end = len(counted) + len(lost)
    wait_for(rig.admin.delete_records([TopicPartition(rig.topic, 0, end)]))
    rig.start()
    eventually(lambda: rig.status().events.impression == 200)
    skip_after(rig, f"retention removed offsets {len(counted)} to {end - 1}")


@pytest.mark.parametrize("units", [30, 3000], ids=["shorter", "longer"])
def test_a_recreated_topic_is_never_skipped_into_silently(rig, units):
    replica = rig.start()
    rig.send_tallied(traffic(300))
    rig.settled()
    with frozen(replica):
        wait_for(rig.admin.delete_topics([rig.topic]))
        create_topics(rig.config.kafka.brokers, {rig.topic: 3})
        rig.producer = rig.new_producer()
        rig.send_tallied(traffic(units))
    skip_after(rig, "the topic was recreated", rereads=True)
