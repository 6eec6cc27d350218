from dataclasses import dataclass
from typing import Any

from banditd_schemas.allocation import Allocation
from banditd_schemas.status import Status


@dataclass(frozen=True, eq=False)
class View:
    """All that HTTP serves from Redis, as of one refresh. No request ever waits on a service."""

    status: Status
    allocations: dict[str, Allocation]
    documents: dict[str, bytes]  # the same allocations, as published
    # These two are monotonic times.
    counted_s: float  # every record that reached Kafka before it is counted
    allocated_s: dict[str, float]  # when each allocation was made
    redis_memory: list[dict[str, Any]]
    revision: int = 0  # of a catalog whose removed experiments are all gone from this view
