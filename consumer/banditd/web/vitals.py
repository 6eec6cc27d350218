from collections import Counter

import prometheus_client as prometheus


class Vitals:
    """What this replica alone knows about itself."""

    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        self.records = prometheus.Counter(
            "banditd_records_read", "Records read by this replica", registry=self.registry
        )
        self.batch_seconds = prometheus.Histogram(
            "banditd_batch_seconds",
            "Time to decode a batch and hand it to Redis",
            buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
            registry=self.registry,
        )
        self.refresh_seconds = prometheus.Summary(
            "banditd_refresh_seconds",
            "Time to read changed counts, assess them and publish",
            registry=self.registry,
        )
        self.unwritten: Counter[str] = Counter()  # failed writes, by topic
        self.offsets: dict[str, int] = {}  # of the partitions that it owns
        self.halted = 0
        self.counting = False
