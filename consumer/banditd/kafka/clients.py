"""Creates Kafka clients from the configuration."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from banditd.errors import UserError
from banditd.kafka.msk import iam_settings
from banditd_schemas.config import Kafka

T = TypeVar("T")

# librdkafka repeats every failed connection attempt, and warns of settings meant for the other
# kind of client. What matters reaches the log through the errors that callers handle.
_SILENT = logging.Logger("librdkafka", logging.CRITICAL + 1)
_SECRET_WORDS = ("password", "passphrase", "secret", "jaas", "key.pem", "oauthbearer.config")


class _DebugLog(logging.Logger):
    """Passes on all that librdkafka says, less any secret."""

    def __init__(self, kafka: Kafka) -> None:
        super().__init__("librdkafka", logging.DEBUG)
        self.parent = logging.getLogger()
        self._kafka = kafka

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = _without_secrets(record.getMessage(), self._kafka), None
        return True


def create(
    kind: Callable[[dict[str, Any]], T],
    kafka: Kafka,
    defaults: dict[str, Any] | None = None,
    required: dict[str, Any] | None = None,
) -> T:
    """The user's `[kafka.client]` overrides `defaults`, and `required` overrides both."""
    debugging = bool(kafka.client.get("debug"))
    settings = {
        "bootstrap.servers": kafka.brokers,
        "client.id": "banditd",
        "logger": _DebugLog(kafka) if debugging else _SILENT,
        "log_level": 7 if debugging else 0,
        "reconnect.backoff.max.ms": 2000,
        **(iam_settings(kafka.msk_iam_region) if kafka.msk_iam_region else {}),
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
    return _without_secrets(text, kafka)


def _without_secrets(text: str, kafka: Kafka) -> str:
    for key, value in kafka.client.items():
        if value and any(word in key for word in _SECRET_WORDS):
            text = text.replace(str(value), "***")
    return text
