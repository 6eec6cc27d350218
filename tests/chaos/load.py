"""Traffic at a steady rate, and a tally of the topic that owes nothing to banditd."""

import itertools
import json
import time

import msgspec
from confluent_kafka import Consumer, KafkaError

from banditd.kafka.cluster import locate
from tests.support.model import Tally
from tests.support.rig import traffic

_UNITS_PER_BURST = 2000


class Load:
    def __init__(self, rig, experiments, rate, rng):
        self._producer, self._topic = rig.new_producer(**{"linger.ms": 20}), rig.topic
        self._bursts = (traffic(_UNITS_PER_BURST, experiments, rng) for _ in itertools.count())
        self._rate = rate
        self.sent = 0

    def flow(self, stop):
        while not stop.is_set():
            started_s, events = time.monotonic(), next(self._bursts)
            for value in map(msgspec.json.encode, events):
                self._producer.produce(self._topic, value)
            self.sent += len(events)
            self._producer.poll(0)
            while len(self._producer) > 50_000:
                self._producer.poll(0.05)
            stop.wait(started_s + len(events) / self._rate - time.monotonic())
        assert self._producer.flush(90) == 0


class TopicTally:
    def __init__(self, rig, window_ms):
        settings = {"group.id": "tally", "enable.partition.eof": True, "enable.auto.commit": False}
        self._settings = rig.client | settings | {"fetch.queue.backoff.ms": 10}
        self._offsets = {}
        self.tally = Tally(window_ms)
        self.garbage = 0

    def catch_up(self, partitions):
        for partition in partitions:
            consumer, ended = Consumer(self._settings), False
            consumer.assign([locate(partition, self._offsets.get(partition, 0))])
            while not ended:
                messages = consumer.consume(10_000, 0.1)
                for message in messages:
                    if error := message.error():
                        assert error.code() == KafkaError._PARTITION_EOF, error
                        ended = True
                    else:
                        self._offsets[partition] = message.offset() + 1
                        self._add(message.value())
            consumer.close()

    def _add(self, value):
        try:
            self.tally.add([json.loads(value)] if value is not None else [])
        except ValueError:
            self.garbage += 1
