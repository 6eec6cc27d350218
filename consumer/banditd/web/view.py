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
    watermark_ms: int
    redis_memory: list[dict[str, Any]]
