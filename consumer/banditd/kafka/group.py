"""Which consumer group a namespace joins, and that no other namespace reads its topics there.

Each would be given some of the partitions, and so count some of the events. A member therefore
signs its commits with its namespace and a value that always changes: a signature that changes
between two looks is a live member's.
"""

import logging
import secrets
import time
from concurrent.futures import Future, ThreadPoolExecutor

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from banditd.errors import Unavailable, UserError
from banditd.kafka.clients import create, describe
from banditd.kafka.cluster import partition_name
from banditd_schemas.config import Config

log = logging.getLogger(__name__)

_SHARED = "banditd"  # every namespace's default in 0.1.0, so ACLs may name no other
_SIGNED = "banditd "
_LOOK_EVERY_S = 2  # members commit twice a second
_TIMEOUT_S = 2
_ATTEMPTS = 15


def preferred_group(config: Config) -> str:
    # The bare namespace might be the group of some other application.
    default = _SHARED if config.namespace == _SHARED else f"banditd.{config.namespace}"
    return config.kafka.group or default


class Group:
    def __init__(self, config: Config) -> None:
        """Refuses before joining if it can, which leaves the other namespace undisturbed."""
        self._kafka, self._namespace = config.kafka, config.namespace
        self._commits: dict[str, tuple[int, str]] | None = None
        self._thread = ThreadPoolExecutor(1)
        self._looking: Future[None] | None = None
        self._next_look_s = 0.0
        self._observe(preferred_group(config))
        if not config.kafka.group and self.name != _SHARED and self._is_refused():
            log.info("Kafka refuses the group %r, so %r is used", self.name, _SHARED)
            self._observer.close()
            self._observe(_SHARED)
        self._look()
        if self._names_a_stranger():
            time.sleep(_LOOK_EVERY_S)
            self._look()

    def signature(self) -> str:
        return f"{_SIGNED}{self._namespace} {secrets.token_hex(4)}"

    def watch(self) -> None:
        """Never waits. Raises once another namespace is seen to be a member."""
        if self._looking and self._looking.done():
            looked, self._looking = self._looking, None
            looked.result()
        if not self._looking and time.monotonic() >= self._next_look_s:
            self._next_look_s = time.monotonic() + _LOOK_EVERY_S
            self._looking = self._thread.submit(self._look)

    def close(self) -> None:
        self._thread.shutdown()
        self._observer.close()

    def _observe(self, name: str) -> None:
        # Not the admin client: a replica that used it for this died with the group's coordinator.
        self.name = name
        required = {"group.id": name, "allow.auto.create.topics": False}
        self._observer = create(Consumer, self._kafka, required=required)

    def _is_refused(self) -> bool:
        for _ in range(_ATTEMPTS):
            try:
                self._read_commits()
                return False
            except KafkaException as error:
                if KafkaError.GROUP_AUTHORIZATION_FAILED in [error.args[0].code(), *self._errors()]:
                    return True
                cause = describe(error, self._kafka)
                time.sleep(0.2)  # a new cluster is still setting up its coordinator
        raise Unavailable(f"cannot reach the group {self.name!r}: {cause}")

    def _errors(self) -> list[int]:
        errors = (message.error() for message in self._observer.consume(100, 0))
        return [error.code() for error in errors if error]

    def _names_a_stranger(self) -> bool:
        return any(self._stranger(signature) for _, signature in (self._commits or {}).values())

    def _read_commits(self) -> dict[str, tuple[int, str]]:
        places = [
            TopicPartition(topic, number)
            for topic in self._kafka.topic_list
            for number in self._observer.list_topics(topic, _TIMEOUT_S).topics[topic].partitions
        ]
        return {
            partition_name(place.topic, place.partition): (place.offset, place.metadata or "")
            for place in self._observer.committed(places, _TIMEOUT_S)
            if place.offset >= 0 and not place.error
        }

    def _look(self) -> None:
        self._errors()  # the member meets the same trouble, and says so
        try:
            commits = self._read_commits()
        except KafkaException:
            return
        before = self._commits
        self._commits = (before or {}) | commits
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
        is_foreign = signature.startswith(_SIGNED) and namespace != self._namespace
        return namespace if is_foreign else None
