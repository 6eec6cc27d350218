from collections.abc import Iterator
from contextlib import contextmanager

from confluent_kafka import Producer


@contextmanager
def mock_broker(topics: list[str]) -> Iterator[str]:
    """librdkafka's built-in broker, inside this process. It keeps 5 MiB of each partition."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    for topic in topics:
        host.list_topics(topic, timeout=10)  # the first mention creates it
    broker = host.list_topics(timeout=10).brokers[1]
    yield f"{broker.host}:{broker.port}"
