"""The consumer reads on from where it was placed, and from nowhere else."""

import time

from banditd.kafka.source import Source
from tests.support.kafka_server import KafkaServer
from tests.support.rig import Rig
from tests.support.topologies import frozen


def test_a_late_answer_from_the_broker_does_not_move_a_placed_partition(own, tmp_path, redis_url):
    kafka = own(KafkaServer(tmp_path))
    rig = own(Rig(tmp_path, kafka.brokers, redis_url, partitions=1))
    rig.send(["x"] * 100)
    source, partition, offsets = Source(rig.config), f"{rig.topic}:0", []
    source.join_group()
    while not source.owned:
        source.poll()
    with frozen(kafka):
        source.place({})
        time.sleep(0.2)
        source.place({partition: (40, -1)})
    while 199 not in offsets:
        rig.send(["y"] * 5)
        offsets += [record.offset() for run in source.poll() for record in run.records]
        assert offsets == list(range(40, 40 + len(offsets)))
    source.close()
