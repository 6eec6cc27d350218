"""Tables as NumPy columns, and the few ways in which the join sorts and searches them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from banditd.model.counts import Ints, Mask

Hashes = NDArray[np.uint64]
Numbers = NDArray[np.integer[Any]]

_MIXER = np.uint64(0x9E3779B97F4A7C15)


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
    result = first.astype(np.uint64, copy=False)
    for other in others:
        result = result ^ result >> np.uint64(29)
        result *= _MIXER
        np.add(result, other, out=result, dtype=np.uint64, casting="unsafe")
    return result


def firsts(keys: NDArray[Any]) -> Mask:
    """Where each stretch of equal keys starts."""
    starts = np.ones(len(keys), dtype=bool)
    np.not_equal(keys[1:], keys[:-1], out=starts[1:])
    return starts


def lasts(starts: Mask) -> Mask:
    return np.roll(starts, -1)


def distinct(keys: Hashes) -> Hashes:
    ordered = np.sort(keys)
    return ordered[firsts(ordered)]


def in_time_order(keys: Hashes, times_ms: Ints) -> tuple[Ints, Mask]:
    """The order by key and then by time, and where in it each key starts."""
    order = np.argsort(keys)
    starts = firsts(keys[order])
    if starts.all():
        return order, starts
    groups, times_ms = starts.cumsum(), times_ms[order] - times_ms.min()
    span = int(times_ms.max()) + 1
    if span * len(keys) >= 1 << 62:
        return order[np.lexsort((times_ms, groups))], starts
    return order[np.argsort(groups * span + times_ms)], starts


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
