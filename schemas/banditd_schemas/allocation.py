"""What edges read."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

from banditd_schemas.experiment import Policy
from banditd_schemas.names import folded
from banditd_schemas.segments import OTHER, spelled

POINTS = 10_000  # weights are whole numbers of these

Range = tuple[str, int, int]  # an arm, its first bucket, and the one after its last
State = Literal["running", "paused", "concluded"]


class SegmentAllocation(Struct, frozen=True):
    """For the users whose every attribute has one of the values listed."""

    when: dict[str, tuple[str, ...]]
    weights: dict[str, float]
    ranges: tuple[Range, ...]


class Allocation(Struct, frozen=True):
    """How one experiment's traffic is to be split."""

    experiment: str
    version: Annotated[int, Meta(gt=0, description="Only ever rises")]
    updated_at: Annotated[str, Meta(description="RFC 3339, UTC")]
    policy: Policy
    weights: Annotated[
        dict[str, Annotated[float, Meta(ge=0, le=1)]],
        Meta(min_length=1, description="Multiples of 0.0001 that sum to 1"),
    ]
    state: State = "running"
    revision: Annotated[int, Meta(description="Changes with the experiment's definition")] = 0
    ranges: Annotated[
        tuple[Range, ...],
        Meta(description="[arm, start, end] in order, covering the buckets from 0 to 10000"),
    ] = ()
    segments: Annotated[
        tuple[SegmentAllocation, ...], Meta(description="The first that matches a user applies")
    ] = ()
    attributes: Annotated[
        dict[str, tuple[str, ...]],
        Meta(description='The declared values. In `when`, "other" is any value not here, or none'),
    ] = {}
    archived: Annotated[bool, Meta(description="It is concluded, and no longer counted")] = False

    def split_for(self, user: Mapping[str, object]) -> "SegmentAllocation | Allocation":
        """`user` has their attributes."""
        values = {name: self._declared(name, user.get(name)) for name in self.attributes}
        fitting = (s for s in self.segments if all(values[k] in v for k, v in s.when.items()))
        return next(fitting, self)

    def arm_of(self, unit_id: str, user: Mapping[str, object] = {}) -> str:
        point, split = bucket(self.experiment, unit_id), self.split_for(user)
        return next(arm for arm, _, end in split.ranges if point < end)

    def _declared(self, name: str, value: object) -> str:
        wanted = folded(spelled(value))
        return next((each for each in self.attributes[name] if folded(each) == wanted), OTHER)


def bucket(experiment: str, unit_id: str) -> int:
    """The one hashing rule. It is GrowthBook's second, so that their SDKs agree."""
    return _fnv1a(str(_fnv1a(experiment + unit_id))) % POINTS


def _fnv1a(text: str) -> int:
    state = 0x811C9DC5
    for character in text:
        state = (state ^ ord(character)) * 0x01000193 & 0xFFFFFFFF
    return state
