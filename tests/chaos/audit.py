"""What the topic holds, read with no help from banditd, and how banditd's counts differ from it."""

import json

import numpy as np
from confluent_kafka import Consumer, KafkaError

from banditd.kafka.cluster import locate
from banditd.store.log import _TAG_BYTES, _TIMES
from banditd.store.packing import unpack
from tests.support.oracle import Oracle

OTHER_WORD = "exposure"  # for an impression, once a new mapping says so


class TopicTally:
    def __init__(self, rig):
        settings = {"group.id": "tally", "enable.partition.eof": True, "enable.auto.commit": False}
        self._settings = rig.client | settings | {"fetch.queue.backoff.ms": 10}
        self._offsets = {}
        self.oracle = Oracle(rig.settings["experiments"])
        self.shown = set()  # the ids that have had an impression
        self.garbage = 0

    def catch_up(self, partitions):
        for partition in partitions:
            consumer, ended = Consumer(self._settings), False
            consumer.assign([locate(partition, self._offsets.get(partition, 0))])
            while not ended:
                for message in consumer.consume(10_000, 0.1):
                    if error := message.error():
                        assert error.code() == KafkaError._PARTITION_EOF, error
                        ended = True
                    else:
                        self._offsets[partition] = message.offset() + 1
                        self._add(message.value())
            consumer.close()

    def _add(self, value):
        if value is None:
            return
        try:
            event = json.loads(value)
        except ValueError:
            self.garbage += 1
            return
        if event["type"] == OTHER_WORD:
            event["type"] = "impression"
        self.oracle.add([event])
        if event["type"] == "impression":
            self.shown.add(event.get("unit_id") or event["anonymous_id"])


def remembered_ids(redis, store):
    """How many ids have an impression in a snapshot or a log."""
    at_once = redis.pipeline()
    for shard in store.shards:
        at_once.hvals(store.key(shard, "slices")).hvals(store.key(shard, "log"))
    replies = at_once.execute()
    slices = [each for reply in replies[::2] for each in reply]
    entries = [each[_TAG_BYTES : -_TIMES.size] for reply in replies[1::2] for each in reply]
    return len(np.unique(unpack(slices + entries).impressions.id))


def counts(result, rejected):
    """Every whole-number count. One lost event shows in its outcome, and in its arm too."""
    flat = {"rejected": rejected} | dict(result.outcomes)
    flat |= {("switched", name): trials for name, trials in result.switched.items()}
    for key, (*numbers, _) in (result.arms | result.metrics).items():
        flat |= {(*key, place): number for place, number in enumerate(numbers)}
    return flat


def cents(result):
    return {key: round(100 * each[-1]) for key, each in (result.arms | result.metrics).items()}


def unsound_means(status):
    """Arms are shown at random, so the model's mean must be near the plain one."""
    return {
        (name, arm): each.mean
        for name, experiment in status.experiments.items()
        for arm, each in experiment.arms.items()
        if each.conversions > 1000 and not 0.85 < each.mean * each.impressions / each.reward < 1.15
    }


def errors(got, wanted):
    differences = {key: got.get(key, 0) - wanted.get(key, 0) for key in wanted | got}
    return {key: error for key, error in differences.items() if error}
