"""What is remembered of events. Each row is kept under the hash of one id.

An id's `rank` is its position in `events.unit_id`, so 0 is the strongest. `experiment` is an
experiment's number in the catalog.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from banditd.counting.table import Hashes, Numbers, Table, column, combined, sort_order, tagged
from banditd.model.counts import Floats, Ints, Mask
from banditd_schemas.limits import MAX_ARMS, MAX_IDS
from banditd_schemas.names import folded

ANY_EXPERIMENT = 0


@dataclass(frozen=True)
class Keyed(Table):
    id: Hashes = column("<u8")
    time_ms: Ints = column("<i8")

    def by_id(self) -> Self:
        return self[sort_order(self.id)] if len(self) > 1 else self


@dataclass(frozen=True)
class Impressions(Keyed):
    rank: Numbers = column("u1")
    experiment: Numbers = column("<u4")
    arm: Numbers = column("<u2")
    segment: Numbers = column("<u2")

    def kinds(self) -> Hashes:
        """The same for impressions that differ only in time."""
        arm = self.experiment.astype(np.int64) * MAX_ARMS + self.arm
        return tagged(self.id, (arm << 16 | self.segment) * MAX_IDS + self.rank)


@dataclass(frozen=True)
class Conversions(Keyed):
    """Refunds too: `goal` tells them apart. One that names no experiment is stored once."""

    rank: Numbers = column("u1")
    experiment: Numbers = column("<u4")
    goal: Hashes = column("<u8")  # of the event's type
    own: Mask = column("?")  # the named experiment's own conversion, whatever its goal is called
    value: Floats = column("<f8")  # NaN if it has none
    resend_key: Hashes = column("<u8")


@dataclass(frozen=True)
class Links(Keyed):
    """Two ids that were seen on one event."""

    rank: Numbers = column("u1")
    other: Hashes = column("<u8")
    other_rank: Numbers = column("u1")

    def reversed(self) -> "Links":
        return Links(self.other, self.time_ms, self.other_rank, self.id, self.rank)


@dataclass(frozen=True)
class Rows:
    impressions: Impressions = field(default_factory=Impressions.empty)
    conversions: Conversions = field(default_factory=Conversions.empty)
    links: Links = field(default_factory=Links.empty)  # kept under the weaker id
    backlinks: Links = field(default_factory=Links.empty)  # the links that count, reversed
    holds: Keyed = field(default_factory=Keyed.empty)  # when an id's long-past events arrived

    @classmethod
    def joined(cls, parts: Iterable["Rows"]) -> "Rows":
        by_kind = zip(*(part.tables for part in (cls(), *parts)), strict=True)
        return cls(*(tables[0].joined(tables) for tables in by_kind))

    @property
    def tables(self) -> list[Any]:
        return list(vars(self).values())

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for table in self.tables for each in table.columns)

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def each(self, change: Callable[[Any], Any]) -> "Rows":
        return Rows(*(change(table) if len(table) else table for table in self.tables))


def goal_hash(name: str | None) -> int:
    return xxh3_64_intdigest(folded(name).encode()) if name else 0


def resend_keys(times_ms: Ints, values: Floats) -> Hashes:
    """For conversions with no event id. The time of one that has none of its own is -1."""
    amounts = np.where(np.isnan(values), np.inf, values + 0.0)  # one NaN, and one zero
    return combined(amounts.view(np.uint64), times_ms)
