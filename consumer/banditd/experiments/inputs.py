"""The topics that every replica reads, and the mapping that it reads them by.

They come from an operator's file alone, so they are never taken from the allocations topic.
"""

from typing import Any

import msgspec
import xxhash
from msgspec import Struct
from msgspec.structs import replace

from banditd.errors import Unavailable
from banditd_schemas.config import Config, Events

REMEMBERED_DIGESTS = 20


class Inputs(Struct, frozen=True):
    topics: tuple[str, ...]
    mapping: dict[str, Any]  # the `[events]` table, which may have keys of a newer release
    applied: tuple[str, ...] = ()  # digests of recent inputs, the current one last
    revision: int = 0

    @classmethod
    def of(cls, config: Config) -> "Inputs":
        mapping = msgspec.json.decode(msgspec.json.encode(config.events))
        return cls(tuple(sorted(config.kafka.topic_list)), mapping)

    @property
    def digest(self) -> str:
        return digest([self.topics, self.mapping])

    def after(self, old: "Inputs | None", revision: int) -> "Inputs":
        applied = (*(old.applied if old else ()), self.digest)
        return replace(self, applied=applied[-REMEMBERED_DIGESTS:], revision=revision)

    def with_topics(self, config: Config) -> Config:
        return replace(config, kafka=replace(config.kafka, topics=self.topics))

    def with_mapping(self, config: Config) -> Config:
        try:
            return replace(config, events=msgspec.convert(self.mapping, Events))
        except msgspec.ValidationError as error:
            raise Unavailable(
                f"the stored [events] mapping is of a newer release ({error}): upgrade this"
                " replica, or replace the mapping with `banditd apply`"
            ) from None


def digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(value, order="sorted"))
