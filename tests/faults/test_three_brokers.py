"""A cluster of three. The first node is also the controller."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import ElectionType, TopicPartition
from confluent_kafka.admin import NewTopic

from banditd.kafka.cluster import Cluster
from tests.faults.test_kafka import skip_after
from tests.support.kafka_server import KafkaServer
from tests.support.rig import Rig, eventually, traffic, wait_for
from tests.support.topics import cleanup_policy, partitions_of
from tests.support.topologies import RESTARTABLE


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    def node(number, joining=None):
        settings = RESTARTABLE | {"node.id": number, "offsets.topic.replication.factor": 3}
        server = KafkaServer(tmp_path_factory.mktemp("node"), settings, joining=joining)
        server.command.insert(1, "-XX:TieredStopAtLevel=1")  # starts sooner
        return server

    nodes = {1: node(1)}
    with ThreadPoolExecutor() as threads:
        nodes |= zip((2, 3), threads.map(node, (2, 3), [nodes[1]] * 2), strict=True)
    try:
        for server in nodes.values():
            server.start(wait=False)
        for server in nodes.values():
            server.wait_until_ready()
        yield nodes
    finally:
        for server in nodes.values():
            server.kill()


@pytest.fixture
def rig(own, tmp_path, nodes, redis_url):
    rig = own(Rig(tmp_path, ",".join(node.brokers for node in nodes.values()), redis_url))
    eventually(lambda: len(rig.admin.list_topics(timeout=10).brokers) == 3)
    return rig


def place_events(rig, replicas):
    """Events go to a topic whose partitions are on these brokers, each led by its first."""
    rig.topic += "-placed"
    rig.settings["kafka"]["topics"] = [rig.topic]
    topic = NewTopic(rig.topic, len(replicas), replica_assignment=replicas)
    wait_for(rig.admin.create_topics([topic]))
    in_sync(rig, len(replicas[0]))


def in_sync(rig, count):
    eventually(lambda: {len(each.isrs) for each in partitions_of(rig, rig.topic)} == {count})


def test_written_topics_get_three_replicas(rig):
    Cluster(rig.config).create_outputs()
    for topic in (rig.config.allocations_topic, rig.config.dead_letters_topic):
        assert len(eventually(lambda t=topic: partitions_of(rig, t))[0].replicas) == 3


def test_an_allocations_topic_that_would_not_last_is_mended_or_named(rig, caplog):
    topic = rig.config.allocations_topic
    wait_for(rig.admin.create_topics([NewTopic(topic, 1, 1)]))
    eventually(lambda: partitions_of(rig, topic))
    Cluster(rig.config).create_outputs()
    eventually(lambda: cleanup_policy(rig, topic) == "compact")
    assert "has one replica on 3 brokers" in caplog.text


def test_a_rolling_restart_and_a_killed_leader_change_no_count(rig, nodes):
    place_events(rig, [[1, 2, 3], [2, 3, 1], [3, 1, 2]])
    replica = rig.start()
    with rig.under_load():
        for node in nodes.values():
            rig.counts_on()
            node.stop()
            node.start()
            in_sync(rig, 3)
        rig.admin.elect_leaders(ElectionType.PREFERRED).result()
        eventually(lambda: 2 in {each.leader for each in partitions_of(rig, rig.topic)})
        nodes[2].kill()
        in_sync(rig, 2)
        assert replica.child.poll() is None
        rig.counts_on()
    rig.assert_exact()
    eventually(lambda: rig.latest_on_topic() == rig.allocation())
    nodes[2].start()
    in_sync(rig, 3)


def test_an_unclean_election_halts_the_partition_until_told(rig, nodes):
    place_events(rig, [[2, 3]])
    rig.start()
    rig.send_tallied(traffic(100))
    nodes[3].stop()
    in_sync(rig, 1)
    rig.send_tallied(traffic(100))
    rig.assert_exact()
    nodes[2].kill()
    nodes[3].start()
    eventually(lambda: partitions_of(rig, rig.topic)[0].leader == -1)

    def elect():
        rig.admin.elect_leaders(ElectionType.UNCLEAN, [TopicPartition(rig.topic, 0)]).result()
        return partitions_of(rig, rig.topic)[0].leader == 3

    eventually(elect)
    rig.producer = rig.new_producer()
    rig.send_tallied(traffic(500))
    skip_after(rig, "Kafka lost offsets")
