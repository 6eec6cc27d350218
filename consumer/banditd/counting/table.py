"""Tables as NumPy columns, and the few ways in which the join sorts and searches them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from banditd.model.counts import Ints, Mask

Hashes = NDArray[np.uint64]
Numbers = NDArray[np.integer[Any]]
N = TypeVar("N", np.int64, np.uint64)

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_LOW_HALF = np.uint64(0xFFFF_FFFF)
_FEW_STRETCHES = 32  # merging this many sorted stretches costs as much as sorting afresh


def column(dtype: Any) -> Any:
    return field(metadata={"dtype": np.dtype(dtype)})


@dataclass(frozen=True)
class Table:
    """A subclass declares its columns, and with them its stored layout."""

    @classmethod
    @cache
    def dtypes(cls) -> dict[str, np.dtype[Any]]:
        return {each.name: each.metadata["dtype"] for each in fields(cls)}

    @classmethod
    def of(cls, size: int, **columns: Any) -> Self:
        """Each column is an array or one value for all rows. One that is left out is zero."""
        made = {name: np.zeros(size, dtype) for name, dtype in cls.dtypes().items()}
        for name, values in columns.items():
            made[name][:] = values
        return cls(**made)

    @classmethod
    @cache
    def empty(cls) -> Self:
        return cls.of(0)

    @classmethod
    def joined(cls, tables: Iterable[Self]) -> Self:
        parts = [table for table in tables if len(table)]
        if len(parts) < 2:
            return parts[0] if parts else cls.empty()
        return cls(*map(np.concatenate, zip(*(part.columns for part in parts), strict=True)))

    @property
    def columns(self) -> list[NDArray[Any]]:
        return list(vars(self).values())

    def __len__(self) -> int:
        return len(next(iter(self.__dict__.values())))

    def __getitem__(self, which: Mask | Numbers | slice) -> Self:
        if isinstance(which, slice):
            return type(self)(*(each[which] for each in self.columns))
        if which.dtype == bool:
            if which.all():
                return self
            which = np.flatnonzero(which)
        return type(self)(*(each.take(which, axis=0) for each in self.columns))


def combined(first: NDArray[Any], *others: NDArray[Any]) -> Hashes:
    """One hash for each row's values in these columns."""
    result = np.zeros(len(first), np.uint64)
    for each in (first, *others):
        np.add(result, each, out=result, dtype=np.uint64, casting="unsafe")
        result ^= result >> np.uint64(29)
        result *= _MIXER
    return result


def tagged(ids: Hashes, tags: Numbers) -> Hashes:
    """One hash for each id and small number. Unlike `combined`, it keeps ids nearly in order."""
    return ids + tags.astype(np.uint64)


def sort_order(keys: NDArray[Any]) -> Ints:
    """A stable argsort, which is the join's main cost.

    NumPy sorts values twice as fast as it finds their order, so the leading half of each key is
    sorted with its position attached. Its stable sort is quick on what is then nearly in order.
    """
    unused_bits = 64 - int(keys.max(initial=1)).bit_length()
    leading = keys.astype(np.uint64, copy=False) << np.uint64(unused_bits) & ~_LOW_HALF
    if np.count_nonzero(leading[1:] < leading[:-1]) < _FEW_STRETCHES:
        return np.argsort(keys, kind="stable")
    leading |= np.arange(len(keys), dtype=np.uint64)
    leading.sort()
    order = (leading & _LOW_HALF).view(np.int64)
    return order[np.argsort(keys[order], kind="stable")]


def numbered(keys: NDArray[Any]) -> tuple[Ints, Ints]:
    """A number from 0 for each key, the same for equal ones; and each number's first position."""
    order = sort_order(keys)
    starts, numbers = firsts(keys[order]), np.empty_like(order)
    numbers[order] = starts.cumsum() - 1
    return numbers, order.compress(starts)


def repeats(keys: NDArray[Any]) -> Mask:
    """All but the first with each key."""
    order = sort_order(keys)
    repeated = np.empty(len(keys), dtype=bool)
    repeated[order] = ~firsts(keys[order])
    return repeated


def firsts(keys: NDArray[Any]) -> Mask:
    """Where each stretch of equal keys starts."""
    starts = np.ones(len(keys), dtype=bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return starts


def lasts(starts: Mask) -> Mask:
    return np.concatenate([starts[1:], starts[:1]])


def distinct(keys: NDArray[N]) -> NDArray[N]:
    ordered = np.sort(keys)
    return ordered.compress(firsts(ordered))


def in_time_order(keys: Hashes, times_ms: Ints) -> tuple[Ints, Mask]:
    """The order by key and then by time, and where in it each key starts."""
    order = sort_order(keys)
    starts = firsts(keys[order])
    return order[order_within(starts, times_ms[order])], starts


def order_within(starts: Mask, times_ms: Ints) -> Ints | slice:
    """The order by time within the stretches that begin at `starts`."""
    if not (~starts[1:] & (times_ms[1:] < times_ms[:-1])).any():
        return slice(None)
    stretches, times_ms = starts.cumsum(), times_ms - times_ms.min()
    span = int(times_ms.max()) + 1
    if span * len(starts) >= 1 << 62:
        return np.lexsort((times_ms, stretches))
    return np.argsort(stretches * span + times_ms, kind="stable")


def break_ties(order: Ints, starts: Mask, *columns: NDArray[Any]) -> Ints:
    """Sorts by these columns within the stretches of `order` that begin at `starts`."""
    tied = np.flatnonzero(~(starts & lasts(starts)))
    rows = order[tied]
    order[tied] = rows[np.lexsort((*(c[rows] for c in columns[::-1]), starts[tied].cumsum()))]
    return order


def find(ordered: NDArray[Any], keys: NDArray[Any]) -> tuple[Ints, Mask]:
    """The position of each key in `ordered`, and whether it is there."""
    if not len(ordered):
        return np.zeros(len(keys), dtype=np.int64), np.zeros(len(keys), dtype=bool)
    positions = np.minimum(ordered.searchsorted(keys), len(ordered) - 1)
    return positions, ordered[positions] == keys


def matches(ordered: NDArray[Any], keys: NDArray[Any]) -> tuple[Ints, Ints]:
    """Every pair of a position in `keys` and one in `ordered` that hold the same value."""
    positions, found = find(ordered, keys)
    hits = np.flatnonzero(found)
    low = positions[hits]
    owners, positions = spread(low, ordered.searchsorted(keys[hits], "right") - low)
    return hits[owners], positions


def spread(starts: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Every position in these ranges: which range it is in, and the position itself."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) + (starts - sizes.cumsum() + sizes)[owners]
