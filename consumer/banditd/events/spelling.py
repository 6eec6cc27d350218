"""Reads ids, times and values however they are ordinarily written.

Each function takes a column. One that is all of one usual type is converted in a single pass.
"""

import math
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from banditd.errors import BadRecord
from banditd.events.fields import Faults, each
from banditd.model.counts import Floats
from banditd_schemas.limits import MAX_TIME_MS, MAX_UNIT_ID_CHARACTERS, MAX_VALUE

# An epoch below each bound is in seconds, milliseconds, microseconds; above them, nanoseconds.
_EPOCH_BOUNDS = np.array([1e11, 1e14, 1e17])
_MICROSECONDS_PER_UNIT = np.array([1e6, 1e3, 1, 1e-3])


def texts(column: list[Any]) -> list[str | None]:
    if set(map(type, column)) <= {str, type(None)}:
        return column
    return [value if type(value) is str else _text(value) for value in column]


def unit_hashes(column: list[Any], faults: Faults) -> NDArray[np.uint64]:
    try:
        ids = list(map(str.encode, column))
        clean = all(ids) and max(map(len, ids), default=0) <= MAX_UNIT_ID_CHARACTERS
    except TypeError:
        clean = False
    if not clean:
        ids = each(_unit_id, column, faults, b"")
    return np.fromiter(map(xxh3_64_intdigest, ids), np.uint64, len(ids))


def times_ms(column: list[Any], faults: Faults) -> Floats:
    """NaN where the event has no time of its own."""
    if set(map(type, column)) <= {int, float, type(None)}:
        with suppress(OverflowError):
            return _from_epochs(np.array(column, dtype=float), faults)
    return _from_epochs(np.array(each(epoch, column, faults, None), dtype=float), faults)


def record_times_ms(stamps: list[int]) -> Floats:
    """Kafka's own timestamps, which a producer may have set to anything."""
    return np.array(stamps, dtype=float).clip(0, MAX_TIME_MS - 1)


def values(column: list[Any], faults: Faults) -> Floats:
    return np.array(each(amount, column, faults, 0.0), dtype=float)


def _text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None or isinstance(value, dict | list) else str(value)


def _unit_id(value: Any) -> bytes:
    text = None if isinstance(value, bool) else _text(value)
    if not text:
        raise BadRecord("bad_unit_id", "the unit id is missing, or is not text or a number")
    if len(text) > MAX_UNIT_ID_CHARACTERS:
        raise BadRecord("bad_unit_id", f"the unit id is over {MAX_UNIT_ID_CHARACTERS} characters")
    return text.encode()


def epoch(value: Any) -> float | None:
    if value is None or value == "":
        return None
    try:
        if type(value) is str and value.lstrip()[4:5] == "-":
            value = datetime.fromisoformat(value.strip().upper().removesuffix(" UTC"))
        if isinstance(value, datetime):
            seconds = (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
            return min(seconds, MAX_TIME_MS / 1000)  # not to be taken for milliseconds
        return _number(value)
    except (ValueError, TypeError, OverflowError):
        raise BadRecord(
            "bad_timestamp", f"{_quoted(value)} is neither an epoch nor an RFC 3339 time"
        ) from None


def _from_epochs(epochs: Floats, faults: Faults) -> Floats:
    scale = _MICROSECONDS_PER_UNIT[np.searchsorted(_EPOCH_BOUNDS, epochs, side="right")]
    times: Floats = np.floor(np.rint(np.clip(epochs, -1, 1e20) * scale) / 1000)
    for position in np.flatnonzero((epochs < 0) | (times >= MAX_TIME_MS)).tolist():
        faults.setdefault(position, BadRecord("bad_timestamp", "the time is not from 1970 to 2248"))
    return times


def amount(value: Any) -> float:
    if value is None or value == "":
        raise BadRecord("bad_value", 'the value is missing, and the reward is "value"')
    with suppress(ValueError, TypeError, OverflowError):
        if abs(number := _number(value)) <= MAX_VALUE:
            return number
    raise BadRecord("bad_value", f"{_quoted(value)} is not a number within ±{MAX_VALUE:g}")


def _number(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError
    return number


def _quoted(value: Any) -> str:
    return "a list or object" if isinstance(value, dict | list) else repr(value)[:60]
