"""The native event format. An event needs `unit_id`, `anonymous_id` or both."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from banditd_schemas.limits import MAX_UNIT_ID_CHARACTERS, MAX_VALUE

Id = Annotated[str, Meta(min_length=1, max_length=MAX_UNIT_ID_CHARACTERS)] | int
Timestamp = Annotated[float, Meta(ge=0, description="Since the epoch")] | datetime
Value = Annotated[float, Meta(ge=-MAX_VALUE, le=MAX_VALUE)]


class Impression(Struct, tag="impression", omit_defaults=True):
    """A person was shown an arm."""

    experiment: str
    arm: str
    unit_id: Id | None = None
    timestamp: Timestamp | None = None
    anonymous_id: Id | None = None
    attributes: dict[str, str | bool | float | None] = {}  # for an experiment with segments


class Conversion(Struct, tag="conversion", omit_defaults=True):
    """A person did what the experiment hopes for. It need not know their arm."""

    experiment: str
    unit_id: Id | None = None
    timestamp: Timestamp | None = None
    value: Value | None = None
    anonymous_id: Id | None = None
    event_id: Id | None = None


class Refund(Struct, tag="refund", omit_defaults=True):
    """A person got money back. If it names no experiment, it counts in all of theirs."""

    value: Value
    experiment: str | None = None
    unit_id: Id | None = None
    timestamp: Timestamp | None = None
    anonymous_id: Id | None = None
    event_id: Id | None = None


class Identify(Struct, tag="identify", omit_defaults=True):
    """A person logged in. An event of any other type that carries both ids says the same."""

    unit_id: Id
    anonymous_id: Id
    timestamp: Timestamp | None = None


Event = Impression | Conversion | Refund | Identify
