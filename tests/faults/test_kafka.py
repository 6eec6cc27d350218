"""The broker restarts, and logs grow, shrink and hold what is not an event."""

import shutil

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from banditd_sim.services.kafka_server import KafkaServer, create_topics
from examples.edges.kafka_reader import KafkaReader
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
