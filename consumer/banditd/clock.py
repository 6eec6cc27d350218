"""The time of day. A replica goes by Redis's clock, which all share, and not by its machine's."""

import ctypes
import mmap
import time

_JUMP_MS = 2000  # more than a reading takes to arrive
_DOUBT_MS = 60_000  # a jump is believed once it has lasted this long


class _Followed(ctypes.Structure):
    _fields_ = (
        ("offset_ms", ctypes.c_int64),  # from monotonic time; 0 until the first reading
        ("agreed_ms", ctypes.c_int64),  # the monotonic time of the last reading that was believed
    )


_followed = _Followed.from_buffer(mmap.mmap(-1, 16))  # shared with the forked join process


def now_ms() -> int:
    offset_ms: int = _followed.offset_ms
    return _monotonic_ms() + offset_ms if offset_ms else machine_ms()


def machine_ms() -> int:
    return time.time_ns() // 1_000_000


def follow(reading_ms: int) -> None:
    """From here, `now_ms` goes on by monotonic time."""
    at_ms = _monotonic_ms()
    jumped = _followed.offset_ms and abs(reading_ms - at_ms - _followed.offset_ms) > _JUMP_MS
    if not jumped or at_ms > _followed.agreed_ms + _DOUBT_MS:
        _followed.offset_ms, _followed.agreed_ms = reading_ms - at_ms, at_ms


def latest_credible_ms() -> int:
    """A stored time beyond this was written by a clock that was wrong."""
    return now_ms() + 60_000


def _monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000
