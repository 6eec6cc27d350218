"""What edges read."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from banditd_schemas.experiment import Policy

POINTS = 10_000  # weights are whole numbers of these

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
