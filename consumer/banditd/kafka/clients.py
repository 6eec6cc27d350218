"""Creates Kafka clients from the configuration."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from banditd.errors import UserError
from banditd_schemas.config import Kafka

T = TypeVar("T")

# librdkafka repeats every failed connection attempt, and warns of settings meant for the other
# kind of client. What matters reaches the log through the errors that callers handle.
_SILENT = logging.Logger("librdkafka", logging.CRITICAL + 1)


def create(
    kind: Callable[[dict[str, Any]], T],
    kafka: Kafka,
    defaults: dict[str, Any] | None = None,
    required: dict[str, Any] | None = None,
) -> T:
    """The user's `[kafka.client]` overrides `defaults`, and `required` overrides both."""
    settings = {
        "bootstrap.servers": kafka.brokers,
        "client.id": "banditd",
        "logger": _SILENT,
        "log_level": 0,
        "reconnect.backoff.max.ms": 2000,
        **(defaults or {}),
        **kafka.client,
        **(required or {}),
    }
    try:
        return kind(settings)
    except KafkaException as error:
        raise UserError(f"kafka.client: {describe(error, kafka)}") from None
    except (TypeError, ValueError) as error:
        raise UserError(f"kafka.client: {error}") from None


def describe(error: KafkaException | KafkaError, kafka: Kafka) -> str:
    """librdkafka's own words, less any secret that they quote."""
    text = str((error.args[0] if isinstance(error, KafkaException) else error).str())
    for key, value in kafka.client.items():
        if value and any(word in key for word in ("password", "secret", "jaas", "key.pem")):
            text = text.replace(str(value), "***")
    return text
