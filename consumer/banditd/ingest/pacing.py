"""Keeps a backlog's partitions level in time, across all replicas.

People are forgotten by the slowest partition. Left to itself, the client reads some partitions to
their end before it starts on others, and Redis would have to hold the whole backlog.
"""

from banditd.counting.counts import DAY_MS

_LEAD_MS = 2 * DAY_MS  # little beside the two weeks for which even the briefest trial is kept
_PATIENCE_MS = 5000


class Pacer:
    def __init__(self) -> None:
        self._slowest_ms = -1
        self._moved_ms = 0

    def too_far_ahead(self, own: dict[str, int], others: list[int], now_ms: int) -> set[str]:
        """Among this replica's partitions, given their clocks and those of the rest."""
        slowest_ms = min([*own.values(), *others], default=0)
        if slowest_ms != self._slowest_ms:
            self._slowest_ms, self._moved_ms = slowest_ms, now_ms
        # The slowest may be stuck, behind an open transaction say, and must not hold up the rest.
        if abs(now_ms - self._moved_ms) > _PATIENCE_MS:
            return set()
        return {p for p, at_ms in own.items() if slowest_ms + _LEAD_MS < at_ms < now_ms - _LEAD_MS}
