"""The rows that a shard's owner keeps in memory, and how it finds those of a person.

Rows lie in runs that are sorted by id. New runs merge with others of their size. A sweep rewrites
them all into slices of the id range, condensed, and those are what a snapshot stores.
"""

from collections.abc import Callable
from dataclasses import fields
from operator import attrgetter
from typing import TypeVar

import numpy as np

from banditd.counting.condense import aged, forget, thin
from banditd.counting.identity import first_links
from banditd.counting.rows import Keyed, Links, Rows
from banditd.counting.rules import Rules
from banditd.counting.table import Hashes, distinct, find, firsts, matches
from banditd_schemas.limits import MAX_IDS

K = TypeVar("K", bound=Keyed)

_LARGEST_MERGE = 400_000  # rows; a merge needs twice their memory for a moment
_ROWS_LEFT_FOR_SWEEP = 8  # of one id in a table: so few are not worth thinning at every merge
_BITS_PER_ROW = 12  # at the least, so that at most 8% of new ids are looked for in vain


class People:
    def __init__(self) -> None:
        self._swept: list[Rows] = []
        self._unswept: list[Rows] = []
        self._recent: list[Rows] = []
        self._seen = _Bitmap(0)

    @property
    def nbytes(self) -> int:
        return sum(run.nbytes for run in self._runs) + self._seen.nbytes

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def add_slice(self, rows: Rows) -> None:
        self._swept.append(rows)
        self._mark(rows)

    def add(self, rows: Rows, rules: Rules) -> None:
        """Each table must be in order of id."""
        if not len(rows):
            return
        merging, size = [rows], len(rows)
        while self._recent and len(self._recent[-1]) <= min(2 * size, _LARGEST_MERGE - size):
            merging.append(self._recent.pop())
            size += len(merging[-1])
        self._recent.append(thin(_merged(merging), rules, over=_ROWS_LEFT_FOR_SWEEP))
        self._mark(rows)

    def links_of(self, ids: Hashes) -> Links:
        return first_links(self._look_up(lambda run: run.links, ids))

    def backlinks_of(self, ids: Hashes) -> Links:
        return self._look_up(lambda run: run.backlinks, ids)

    def related(self, ids: Hashes) -> Rows:
        """The rows of these ids, and of all that are linked to them."""
        ids = self._seen.among(ids)
        ids = _reach(ids, lambda some: self.links_of(some).other)
        ids = _reach(ids, lambda some: self.backlinks_of(some).other)
        return Rows(*(self._look_up(attrgetter(kind.name), ids) for kind in fields(Rows)))

    def begin_sweep(self) -> None:
        self._swept, self._unswept, self._recent = [], self._runs, []

    def sweep(self, last_id: int, rules: Rules, horizon_ms: int) -> Rows:
        """Condenses the unswept rows up to `last_id` into one slice."""
        cuts = [_cut(run, np.uint64(last_id)) for run in self._unswept]
        rows = thin(rules.relevant(_merged([head for head, _ in cuts])), rules)
        if len(old := aged(rows, rules, horizon_ms)):
            kept = forget(rules.relevant(self.related(old)), rules, horizon_ms)
            kept = kept.each(lambda table: table[find(old, table.id)[1]].by_id())
            young = rows.each(lambda table: table[~find(old, table.id)[1]])
            rows = thin(_merged([young, kept]), rules)
        self._unswept = [tail.each(_trimmed) for _, tail in cuts if len(tail)]
        self._swept.append(rows.each(_trimmed))
        return rows

    @property
    def _runs(self) -> list[Rows]:
        return self._swept + self._unswept + self._recent

    def _look_up(self, table_of: Callable[[Rows], K], ids: Hashes) -> K:
        """`ids` are sorted."""
        found = []
        for table in map(table_of, self._runs if len(ids) else []):
            if len(table.id):
                own = ids[ids.searchsorted(table.id[0]) : ids.searchsorted(table.id[-1], "right")]
                if len(own) and len(positions := matches(table.id, own)[1]):
                    found.append(table[positions])
        return table_of(Rows()).joined(found)

    def _mark(self, rows: Rows) -> None:
        if self._seen.has_room_for(len(rows)):
            self._seen.add(rows)
            return
        self._seen = _Bitmap(len(self))
        for run in self._runs:
            self._seen.add(run)


class _Bitmap:
    """A bit for each small range of ids. It spares the search for most ids that are new."""

    def __init__(self, rows: int) -> None:
        width = max(16, (rows * _BITS_PER_ROW * 3 // 2).bit_length())
        self._words = np.zeros(1 << width - 6, dtype=np.uint64)
        self._shift = np.uint64(64 - width)
        self._room = (1 << width) // _BITS_PER_ROW
        self.nbytes = self._words.nbytes

    def has_room_for(self, rows: int) -> bool:
        return rows <= self._room

    def add(self, rows: Rows) -> None:
        self._room -= len(rows)
        for table in filter(len, rows.tables):
            words, bits = self._locate(table.id)
            starts = np.flatnonzero(firsts(words))
            self._words[words[starts]] |= np.bitwise_or.reduceat(bits, starts)

    def among(self, ids: Hashes) -> Hashes:
        words, bits = self._locate(ids)
        return ids.compress(self._words[words] & bits != 0)

    def _locate(self, ids: Hashes) -> tuple[np.ndarray, Hashes]:
        places = ids >> self._shift
        return (places >> np.uint64(6)).view(np.int64), np.uint64(1) << (places & np.uint64(63))


def _reach(ids: Hashes, neighbours: Callable[[Hashes], Hashes]) -> Hashes:
    """No chain of links that counts is longer than the list of ids."""
    frontier = ids
    for _ in range(MAX_IDS):
        frontier = distinct(neighbours(frontier))
        frontier = frontier[~find(ids, frontier)[1]]
        if not len(frontier):
            break
        ids = np.sort(np.concatenate([ids, frontier]))
    return ids


def _merged(runs: list[Rows]) -> Rows:
    runs = [run for run in runs if len(run)]
    return runs[0] if len(runs) == 1 else Rows.joined(runs).each(Keyed.by_id)


def _cut(run: Rows, last_id: np.uint64) -> tuple[Rows, Rows]:
    if all(not len(table.id) or table.id[0] > last_id for table in run.tables):
        return Rows(), run
    head = run.each(lambda table: table[: table.id.searchsorted(last_id, "right")])
    return head, run.each(lambda table: table[table.id.searchsorted(last_id, "right") :])


def _trimmed(table: K) -> K:
    """A view keeps its whole array alive, so one that has shrunk much is copied."""
    whole = table.id.base
    if isinstance(whole, np.ndarray) and len(table) < 0.75 * len(whole):
        return type(table)(*(each.copy() for each in table.columns))
    return table
