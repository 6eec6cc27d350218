"""The records that every contender reads, and the counts that it must reach."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from confluent_kafka import Producer

from banditd_sim.demo.topics import create_topics
from benchmarks import formats

DAY_MS = 86_400_000
PARTITIONS = 6
WINDOW_MS = 300_000
MEMORY_MS = 2 * WINDOW_MS + 5000  # how long the peers remember a unit; banditd keeps it 44 days


@dataclass(frozen=True)
class Workload:
    topic: str
    records: int = 5_000_000
    experiments: int = 1
    arms: int = 3
    windows: float = 10  # the records span this many
    partitions: int = PARTITIONS
    keyed: bool = True
    segmented: bool = False
    transform: bool = False
    encode: Callable = formats.native

    def events(self):
        """Columns in time order: 88% impressions, 10% conversions and 2% repeats of either."""
        rng = np.random.default_rng(0)
        units, converted = int(self.records * 0.88), int(self.records * 0.10)
        span_ms = int(self.windows * WINDOW_MS)
        shown_ms = np.linspace(0, span_ms, units).astype(int)
        buyers = rng.choice(units, converted, replace=False)
        delays_ms = rng.uniform(0, min(WINDOW_MS, span_ms / 10) / 2, converted).astype(int)
        unit = np.concatenate([np.arange(units), buyers])
        time_ms = np.concatenate([shown_ms, shown_ms[buyers] + delays_ms])
        repeats = rng.choice(len(unit), self.records - len(unit), replace=False)
        order = np.concatenate([np.arange(len(unit)), repeats])
        order = order[np.argsort(time_ms[order], kind="stable")]
        experiment, arm = (
            rng.integers(self.experiments, size=units),
            rng.integers(self.arms, size=units),
        )
        time_ms += int(time.time() * 1000) - time_ms.max()
        unit = unit[order]
        return order >= units, experiment[unit], arm[unit], unit, time_ms[order]

    def expected(self):
        """(experiment, arm) -> [impressions, conversions]"""
        is_conversion, experiment, arm, unit, _ = self.events()
        _, firsts = np.unique(unit * 2 + is_conversion, return_index=True)
        columns = (each[firsts].tolist() for each in (experiment, arm, is_conversion))
        totals = Counter(zip(*columns, strict=True))
        return {(f"e{e}", f"a{a}"): [totals[e, a, False], totals[e, a, True]] for e, a, _ in totals}

    def send(self, brokers):
        create_topics(brokers, {self.topic: self.partitions})
        settings = {"linger.ms": 50, "partitioner": "murmur2_random", "enable.idempotence": True}
        settings |= {"sticky.partitioning.linger.ms": 0, "delivery.report.only.error": True}
        producer = Producer({"bootstrap.servers": brokers, "log_level": 0} | settings)
        columns = self.events()
        for start in range(0, self.records, 50_000):
            part = (column[start : start + 50_000].tolist() for column in columns)
            for is_conversion, experiment, arm, unit, time_ms in zip(*part, strict=True):
                unit_id = b"%032x" % (unit * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)
                value = self.encode(is_conversion, experiment, arm, unit_id, time_ms)
                producer.produce(
                    self.topic, value, unit_id if self.keyed else None, timestamp=time_ms
                )
            while len(producer) > 40_000:
                producer.poll(0.005)
        assert producer.flush(60) == 0
