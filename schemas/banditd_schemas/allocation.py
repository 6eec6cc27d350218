"""What edges read."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from banditd_schemas.experiment import Policy

POINTS = 10_000  # weights are whole numbers of these

Range = tuple[str, int, int]  # an arm, its first bucket, and the one after its last
State = Literal["running", "paused", "concluded"]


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

    def arm_of(self, unit_id: str) -> str:
        point = bucket(self.experiment, unit_id)
        return next(arm for arm, _, end in self.ranges if point < end)


def bucket(experiment: str, unit_id: str) -> int:
    """The one hashing rule. It is GrowthBook's second, so that their SDKs agree."""
    return _fnv1a(str(_fnv1a(experiment + unit_id))) % POINTS


def _fnv1a(text: str) -> int:
    state = 0x811C9DC5
    for character in text:
        state = (state ^ ord(character)) * 0x01000193 & 0xFFFFFFFF
    return state
