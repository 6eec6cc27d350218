"""Puts a workload on Kafka, with as little Python for each record as can be."""

from collections import deque
from itertools import repeat

import numpy as np
from confluent_kafka import Producer

from banditd_sim.demo.topics import create_topics

_STEP = 20_000
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xF39CC0605CEDC835], np.uint64)


def send(brokers, workload, columns):
    create_topics(brokers, {workload.topic: workload.partitions})
    append(brokers, workload, columns)


def append(brokers, workload, columns):
    settings = {"linger.ms": 50, "enable.idempotence": True, "delivery.report.only.error": True}
    producer = Producer({"bootstrap.servers": brokers, "log_level": 0} | settings)
    topic, no_callback = repeat(workload.topic), repeat(None)
    for start in range(0, len(columns[0]), _STEP):
        *records, times = workload.encoded(*(column[start : start + _STEP] for column in columns))
        deque(map(producer.produce, topic, *records, no_callback, no_callback, times), maxlen=0)
        while len(producer) > 70_000:
            producer.poll(0.005)
    assert producer.flush(60) == 0


def hex_ids(numbers):
    """For each number its own 32 hexadecimal digits, which look random."""
    words = (numbers.astype(np.uint64)[:, None] + np.uint64(1)) * _MIXERS
    return np.frombuffer(words.tobytes().hex().encode(), "S32")


def partitions_of(ids, partitions):
    """Where Java's producer puts these keys: by murmur2, here for whole words only."""
    factor = np.uint32(0x5BD1E995)
    hashes = np.full(len(ids), 0x9747B28C ^ ids.itemsize, np.uint32)
    for word in ids.view("<u4").reshape(len(ids), -1).T * factor:
        hashes = hashes * factor ^ (word ^ word >> 24) * factor
    hashes = (hashes ^ hashes >> 13) * factor
    return (((hashes ^ hashes >> 15) & 0x7FFFFFFF) % partitions).tolist()
