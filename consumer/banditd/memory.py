"""How much memory a replica may use, and how soon growth will use it up."""

import os
from pathlib import Path

from banditd.counting.counts import DAY_MS
from banditd_schemas.config import Config

_BASE_BYTES = 190_000_000  # all but the remembered rows, with room for the batch in hand
OVERHEAD = 1.3  # merges and sweeps hold some rows twice
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def budget_bytes(config: Config) -> int:
    """Unless it is set: nine tenths of the container's limit, or of the machine's memory."""
    if config.memory_mb:
        return config.memory_mb * 1_000_000
    stated = (Path(path).read_text().strip() for path in _CONTAINER_LIMITS if Path(path).exists())
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([machine, *map(int, filter(str.isdigit, stated))]) * 9 // 10


def needed_bytes(remembered_bytes: int) -> int:
    return _BASE_BYTES + round(remembered_bytes * OVERHEAD)


def days_until_full(size: float, room: float, daily: float, kept_ms: int) -> float | None:
    """None if it will fit: growth ends once the first day's rows are forgotten."""
    levels_off_at = daily * kept_ms / DAY_MS
    return max(room, 0) / daily if daily and levels_off_at > size + room else None
