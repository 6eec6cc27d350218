"""The native event format."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from banditd_schemas.limits import MAX_UNIT_ID_CHARACTERS, MAX_VALUE

UnitId = Annotated[str, Meta(min_length=1, max_length=MAX_UNIT_ID_CHARACTERS)] | int
Timestamp = Annotated[float, Meta(ge=0, description="Since the epoch")] | datetime


class Impression(Struct, tag="impression", omit_defaults=True):
    """A unit was shown an arm."""

    experiment: str
    arm: str
    unit_id: UnitId
    timestamp: Timestamp | None = None


class Conversion(Struct, tag="conversion", omit_defaults=True):
    """A unit did what the experiment hopes for. It need not know its arm."""

    experiment: str
    unit_id: UnitId
    timestamp: Timestamp | None = None
    value: Annotated[float, Meta(ge=-MAX_VALUE, le=MAX_VALUE)] | None = None


Event = Impression | Conversion
