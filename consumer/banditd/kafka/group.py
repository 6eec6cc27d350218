"""Which consumer group a namespace joins, and that no other namespace reads its topics there.

Each would be given some of the partitions, and so count some of the events. A member therefore
signs its commits with its namespace and a value that always changes: a signature that changes
between two looks is a live member's.
"""

import logging
import secrets
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from banditd.errors import Unavailable, UserError
from banditd.kafka.clients import create, describe
from banditd.kafka.cluster import partition_name
from banditd_schemas.config import Kafka

log = logging.getLogger(__name__)

_SHARED = "banditd"  # every namespace's default in 0.1.0, so ACLs may name no other
_SIGNED = "banditd "
_LOOK_EVERY_S = 2  # members commit twice a second
_TIMEOUT_S = 5
_ATTEMPTS = 5


def preferred_group(kafka: Kafka) -> str:
    # The bare namespace might be the group of some other application.
    return kafka.group or (_SHARED if kafka.namespace == _SHARED else f"banditd.{kafka.namespace}")


class Group:
    def __init__(self, kafka: Kafka) -> None:
        """Refuses before joining if it can, which leaves the other namespace undisturbed."""
        self._kafka = kafka
        self._admin = create(AdminClient, kafka)
        self._commits: dict[str, tuple[int, str]] | None = None
        self._answer: Future[Any] | None = None
        self._next_look_s = 0.0
        self.name = preferred_group(kafka)
        if not kafka.group and self.name != _SHARED and self._is_refused():
            log.info("Kafka refuses the group %r, so %r is used", self.name, _SHARED)
            self.name = _SHARED
        self._look(self._ask())
        if self._names_a_stranger():
            time.sleep(_LOOK_EVERY_S)
            self._look(self._ask())

    def signature(self) -> str:
        return f"{_SIGNED}{self._kafka.namespace} {secrets.token_hex(4)}"

    def watch(self) -> None:
        """Never waits. Raises once another namespace is seen to be a member."""
        if self._answer and self._answer.done():
            answer, self._answer = self._answer, None
            self._look(answer)
        if not self._answer and time.monotonic() >= self._next_look_s:
            self._next_look_s = time.monotonic() + _LOOK_EVERY_S
            self._answer = self._ask()

    def _is_refused(self) -> bool:
        for _ in range(_ATTEMPTS):
            try:
                self._ask().result()
                return False
            except KafkaException as error:
                if error.args[0].code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                    return True
                cause = describe(error, self._kafka)
                time.sleep(0.5)  # a new cluster is still setting up its coordinator
        raise Unavailable(f"cannot reach the group {self.name!r}: {cause}")

    def _names_a_stranger(self) -> bool:
        return any(self._stranger(signature) for _, signature in (self._commits or {}).values())

    def _ask(self) -> Future[Any]:
        self._admin.poll(0)
        request = [ConsumerGroupTopicPartitions(self.name)]
        answers = self._admin.list_consumer_group_offsets(request, request_timeout=_TIMEOUT_S)
        return answers[self.name]

    def _look(self, answer: Future[Any]) -> None:
        with suppress(KafkaException):  # the consumer meets the same trouble, and says so
            commits = {
                partition_name(place.topic, place.partition): (place.offset, place.metadata or "")
                for place in answer.result().topic_partitions
                if place.topic in self._kafka.topic_list and not place.error
            }
            before, self._commits = self._commits, commits
            for partition, commit in commits.items():
                if before is not None and commit != before.get(partition):
                    self._judge(partition, commit[1])

    def _judge(self, partition: str, signature: str) -> None:
        if other := self._stranger(signature):
            raise UserError(
                f"the namespace {other!r} also reads {partition} in the group {self.name!r}, so"
                " each would miss events: give each namespace its own kafka.group, and the right"
                " to read it"
            )
        if not signature.startswith(_SIGNED):
            log.warning(
                "an older banditd or another program commits %s in the group %r: unless it is a"
                " replica of this namespace, what it reads is not counted until it leaves",
                partition,
                self.name,
            )

    def _stranger(self, signature: str) -> str | None:
        """The namespace that signed, if it is not ours."""
        namespace = signature.removeprefix(_SIGNED).partition(" ")[0]
        is_foreign = signature.startswith(_SIGNED) and namespace != self._kafka.namespace
        return namespace if is_foreign else None
