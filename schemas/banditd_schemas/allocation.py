"""What edges read."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import product
from operator import itemgetter
from typing import Annotated, Literal

from msgspec import Meta, Struct

from banditd_schemas.experiment import Policy
from banditd_schemas.names import folded
from banditd_schemas.segments import OTHER, spelled

POINTS = 10_000  # weights are whole numbers of these

Range = tuple[str, int, int]  # an arm, its first bucket, and the one after its last
_END = itemgetter(2)
State = Literal["running", "paused", "concluded"]


class SegmentAllocation(Struct, frozen=True):
    """For the users whose every attribute has one of the values listed."""

    when: dict[str, tuple[str, ...]]
    weights: dict[str, float]
    ranges: tuple[Range, ...]


class Allocation(Struct, frozen=True, dict=True):  # `dict` holds the cached properties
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
        if not self.segments:
            return self
        values = [
            declared.get(folded(spelled(user.get(name))), OTHER)
            for name, declared in self._by_folded_value.items()
        ]
        return self._segment_by_values.get(tuple(values), self)

    def arm_of(self, unit_id: str, user: Mapping[str, object] = {}) -> str:
        point, ranges = _bucket(self._seed, unit_id), self.split_for(user).ranges
        return ranges[bisect_right(ranges, point, key=_END)][0]

    @cached_property
    def _seed(self) -> int:
        return _fnv1a(_utf16_units(self.experiment))

    @cached_property
    def _by_folded_value(self) -> dict[str, dict[str, str]]:
        return {name: {folded(v): v for v in values} for name, values in self.attributes.items()}

    @cached_property
    def _segment_by_values(self) -> dict[tuple[str, ...], SegmentAllocation]:
        """The first segment that matches each combination of the attributes' values."""
        any_value = {name: (*values, OTHER) for name, values in self.attributes.items()}
        return {
            values: segment
            for segment in reversed(self.segments)
            for values in product(*(any_value | segment.when).values())
        }


def bucket(experiment: str, unit_id: str) -> int:
    """The one hashing rule. It is GrowthBook's second, so that their SDKs agree."""
    return _bucket(_fnv1a(_utf16_units(experiment)), unit_id)


def _bucket(seed: int, unit_id: str) -> int:
    """`seed` is the hash of the experiment's name, from which that of the id goes on."""
    return _fnv1a(b"%d" % _fnv1a(_utf16_units(unit_id), seed)) % POINTS


def _utf16_units(text: str) -> Iterable[int]:
    """As JavaScript's `charCodeAt` gives them, lone surrogates included."""
    if text.isascii():
        return text.encode()
    return memoryview(text.encode("utf-16", "surrogatepass")).cast("H")[1:]  # after the BOM


def _fnv1a(units: Iterable[int], state: int = 0x811C9DC5) -> int:
    for unit in units:
        state = (state ^ unit) * 0x01000193 & 0xFFFFFFFF
    return state
