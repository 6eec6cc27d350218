"""Keeps a backlog's partitions level in time.

Units expire by the slowest partition. Left to itself, the client reads some partitions to their end
before it starts on others, and Redis would have to hold the whole backlog.
"""

from collections.abc import Sequence

_LEAST_LEAD_MS = 10_000
_REST_MS = 1000


class Pacer:
    def __init__(self, memories_ms: Sequence[int]) -> None:
        self._lead_ms = max(_LEAST_LEAD_MS, min(memories_ms, default=0) // 4)
        self._resting_until_ms = 0
        self._ahead: set[str] = set()

    def too_far_ahead(self, clocks: dict[str, int], now_ms: int, *, flowing: bool) -> set[str]:
        # The slowest may be stuck, behind an open transaction say, and must not hold up the rest.
        if self._ahead and not flowing:
            self._resting_until_ms = now_ms + _REST_MS
        limit_ms = min(clocks.values(), default=0) + self._lead_ms
        resting = now_ms < self._resting_until_ms
        self._ahead = {p for p, clock_ms in clocks.items() if clock_ms > limit_ms and not resting}
        return self._ahead
