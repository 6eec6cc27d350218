"""Creates the topics that banditd writes, and checks that the allocations topic will last."""

import logging
from itertools import product
from typing import Any

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)

log = logging.getLogger(__name__)

_TIMEOUT_S = 5
_POLICY = "cleanup.policy"
_TOMBSTONES = "delete.retention.ms"
# Only its tombstone keeps a deleted experiment from coming back with an older backup of Redis.
_TOMBSTONE_DAYS = 700
_TOMBSTONE_MS = _TOMBSTONE_DAYS * 86_400_000
_COMPACT = {_POLICY: "compact"}
_LASTING_TOMBSTONES = {_TOMBSTONES: str(_TOMBSTONE_MS)}
_SHORT_SEGMENTS = {"segment.ms": "600000"}
# From the best to the least: managed services refuse some settings.
ALLOCATIONS_SETTINGS = [
    _COMPACT | _LASTING_TOMBSTONES | _SHORT_SEGMENTS,
    _COMPACT | _LASTING_TOMBSTONES,
    _COMPACT | _SHORT_SEGMENTS,
    _COMPACT,
    {},
]
_SAFE_REPLICAS = 3
_BROKERS_DEFAULT = -1
_REFUSALS = {
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_REQUEST,
    KafkaError.POLICY_VIOLATION,
}


def create_topic(admin: AdminClient, name: str, choices: list[dict[str, str]], broker: int) -> bool:
    """With the best settings and most replicas accepted. True if it has the first settings."""
    try:
        default = int(_setting(admin, "broker", str(broker), "default.replication.factor") or 1)
    except KafkaException:
        default = 1
    # Asking beats counting the brokers in the metadata, which leaves out any that is restarting.
    factors = [*range(_SAFE_REPLICAS, default, -1), _BROKERS_DEFAULT]
    for settings, factor in product(choices, factors):
        topic = NewTopic(name, 1, factor, config=settings)
        try:
            admin.create_topics([topic], request_timeout=_TIMEOUT_S)[name].result()
            return settings is choices[0]
        except KafkaException as error:
            refusal = error.args[0]
            if refusal.code() not in _REFUSALS:
                break
    if refusal.code() != KafkaError.TOPIC_ALREADY_EXISTS:
        log.warning("cannot create the topic %r: %s", name, refusal.str())
    return False


def ensure_compacted(admin: AdminClient, name: str) -> None:
    try:
        policy = _setting(admin, "topic", name, _POLICY)
    except KafkaException as error:
        log.info("cannot check that the topic %r is compacted: %s", name, error.args[0].str())
        return
    if policy in ("compact", None):
        return
    try:
        _alter(admin, name, _POLICY, "compact")
        log.info("the topic %r had %s=%s, and is now compacted", name, _POLICY, policy)
    except KafkaException as error:
        log.warning(
            "the topic %r has %s=%s, so retention will delete allocations and decisions:"
            " set it to compact. banditd could not: %s",
            *(name, _POLICY, policy, error.args[0].str()),
        )


def ensure_tombstones_last(admin: AdminClient, name: str) -> None:
    try:
        if int(_setting(admin, "topic", name, _TOMBSTONES) or _TOMBSTONE_MS) < _TOMBSTONE_MS:
            _alter(admin, name, _TOMBSTONES, str(_TOMBSTONE_MS))
            log.info("the topic %r now keeps tombstones for %d days", name, _TOMBSTONE_DAYS)
    except KafkaException as error:
        log.info(
            "cannot see to it that the topic %r has %s=%d (%s): a backup of Redis that is older"
            " than this setting may bring deleted experiments back",
            *(name, _TOMBSTONES, _TOMBSTONE_MS, error.args[0].str()),
        )


def warn_if_unreplicated(name: str, metadata: Any) -> None:
    partitions = metadata.topics[name].partitions.values()
    if len(metadata.brokers) > 1 and any(len(each.replicas) == 1 for each in partitions):
        log.warning(
            "the topic %r has one replica on %d brokers, so allocations and decisions would be"
            " lost with one of them: add replicas with kafka-reassign-partitions",
            name,
            len(metadata.brokers),
        )


def _alter(admin: AdminClient, topic: str, key: str, value: str) -> None:
    entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
    change = ConfigResource("topic", topic, incremental_configs=[entry])
    admin.incremental_alter_configs([change], request_timeout=_TIMEOUT_S)[change].result()


def _setting(admin: AdminClient, kind: str, name: str, key: str) -> str | None:
    resource = ConfigResource(kind, name)
    answer = admin.describe_configs([resource], request_timeout=_TIMEOUT_S)[resource]
    entry = answer.result().get(key)
    return entry.value if entry else None
