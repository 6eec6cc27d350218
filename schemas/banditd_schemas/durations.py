"""Durations as people write them."""

import re
from functools import lru_cache
from typing import Annotated

from msgspec import Meta

_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|[smhdw])"

Duration = Annotated[
    str,
    Meta(pattern=f"^({_PART} ?)+$", description='a duration such as "90s", "1h30m" or "7d"'),
]


def is_duration(text: str) -> bool:
    return bool(re.fullmatch(f"({_PART} ?)+", text))


@lru_cache(1024)
def milliseconds(duration: str) -> int:
    return round(sum(float(size) * _UNIT_MS[unit] for size, unit in re.findall(_PART, duration)))
