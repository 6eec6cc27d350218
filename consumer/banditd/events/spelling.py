"""Reads names, times and values however they are ordinarily written.

Each function takes a column. One that is all of one usual type is converted in a single pass.
"""

import math
import re
import struct
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from banditd.errors import BadRecord
from banditd.events.fields import Faults, each
from banditd.model.counts import Floats
from banditd_schemas.limits import MAX_TIME_MS, MAX_VALUE

# An epoch below each bound is in seconds, milliseconds, microseconds; above them, nanoseconds.
_EPOCH_BOUNDS = np.array([1e11, 1e14, 1e17])
_MICROSECONDS_PER_UNIT = np.array([1e6, 1e3, 1, 1e-3])
_NUMBER = re.compile(r"\s*[+-]?[\d_.]+([eE][+-]?\d+)?\s*")
_DIGITS_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_RFC_3339_FORM = re.compile(r"0000-00-00[T ]00:00:00(\.0{1,9})?(Z|[+-]00:?00)")
# Python takes 13.30 for 13:00:00.30, ISO 8601 for 13:18, and people for half past one.
_DOTTED_CLOCK = re.compile(r"[T ]\d\d(:?\d\d)?[.,]\d", re.IGNORECASE)


def texts(column: list[Any]) -> list[str | None]:
    """Only a null is None."""
    if set(map(type, column)) <= {str, type(None)}:
        return column
    return [v if v is None or type(v) is str else text(v) or "" for v in column]


def times_ms(column: list[Any], faults: Faults) -> Floats:
    """NaN where the event has no time of its own."""
    with suppress(struct.error):
        whole = np.frombuffer(struct.pack(f"{len(column)}q", *column), np.int64).astype(float)
        if whole.min(initial=2) > 1:  # so none of them was a boolean
            return _from_epochs(whole, faults)
    with suppress(TypeError, ValueError):
        return _from_epochs(np.minimum(_rfc_3339_s(column), MAX_TIME_MS / 1000), faults)
    if set(map(type, column)) <= {int, float, type(None)}:
        with suppress(OverflowError):
            return _from_epochs(np.array(column, dtype=float), faults)
    return _from_epochs(np.array(each(epoch, column, faults, None), dtype=float), faults)


def _rfc_3339_s(column: list[Any]) -> Floats:
    lines = "\n".join(column) + "\n"
    forms, first = (each.translate(_DIGITS_AS_ZEROS) for each in (lines, column[0]))
    alike = forms == f"{first}\n" * len(column)
    if not all(map(_RFC_3339_FORM.fullmatch, [first] if alike else set(forms.splitlines()))):
        raise ValueError
    if alike and first.endswith("Z"):  # NumPy is quicker, but takes no time zone
        return np.array(lines.split("Z\n")[:-1], "datetime64[ms]").astype(np.int64) / 1000
    return np.fromiter(map(datetime.timestamp, map(datetime.fromisoformat, column)), float)


def record_times_ms(stamps: list[int]) -> Floats:
    """Kafka's own timestamps, which a producer may have set to anything."""
    return np.array(stamps, dtype=float).clip(0, MAX_TIME_MS - 1)


def values(column: list[Any]) -> Floats:
    """NaN where there is no usable one."""
    amounts = None
    if set(map(type, column)) <= {int, float, type(None)}:
        with suppress(OverflowError):
            amounts = np.array(column, dtype=float)
    if amounts is None:
        amounts = np.array(list(map(_number_or_nan, column)), dtype=float)
    return np.where(np.abs(amounts) <= MAX_VALUE, amounts, np.nan)


def bad_value(value: Any) -> BadRecord:
    if value is None or value == "":
        return BadRecord("bad_value", "the value is missing, and the reward needs one")
    return BadRecord("bad_value", f"{_quoted(value)} is not a number within ±{MAX_VALUE:g}")


def text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None or isinstance(value, dict | list) else str(value)


def epoch(value: Any) -> float | None:
    if value is None or value == "":
        return None
    try:
        if type(value) is str and not _NUMBER.fullmatch(value):
            if _DOTTED_CLOCK.search(value):
                raise ValueError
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
    if not abs(number := _number_or_nan(value)) <= MAX_VALUE:
        raise bad_value(value)
    return number


def _number_or_nan(value: Any) -> float:
    try:
        return _number(value)
    except (ValueError, TypeError, OverflowError):
        return math.nan


def _number(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(number := float(value)):
        raise ValueError
    return number


def _quoted(value: Any) -> str:
    return "a list or object" if isinstance(value, dict | list) else repr(value)[:60]
