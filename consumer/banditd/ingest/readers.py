"""Reads each record for the experiments that had begun by its offset, however late it is read."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from banditd.events.reader import Reader
from banditd.experiments.entry import Entry
from banditd.kafka.source import Run
from banditd.services import Services

_MOST_KEPT = 32


class Readers:
    def __init__(
        self,
        services: Services,
        entries: list[Entry],
        topic_ids: dict[str, str],
        earlier: "Readers | None" = None,
    ) -> None:
        self._services, self._entries = services, entries
        self._kept: dict[frozenset[int], Reader] = {}
        self._latest: Reader | None = earlier._latest if earlier else None
        self._begins = {
            partition: sorted(
                (offset, entry.number)
                for entry in entries
                if (offset := first_offset(entry, partition, topic_id))
            )
            for partition, topic_id in topic_ids.items()
        }

    def common_to(self, runs: list[Run]) -> Reader | None:
        """The reader for all their records, if those have the same."""
        ends = ((run.partition, at) for run in runs for at in (run.first_offset, run.end[0] - 1))
        left_out, *others = {self._unbegun(*each) for each in ends}
        return None if others else self._without(left_out)

    def split(self, run: Run, also_at: Iterable[int] = ()) -> Iterator[tuple[Run, Reader]]:
        """Cuts the run where an experiment begins."""
        begins, records = self._begins[run.partition], run.records
        first, end = run.first_offset, run.end[0]
        offsets = {*also_at, *(offset for offset, _ in begins)}
        inside = (offset for offset in offsets if first < offset < end)
        cuts = {bisect_left(records, offset, key=_offset_of) for offset in inside}
        for start, stop in pairwise(sorted({0, *cuts, len(records)})):
            part = Run(run.partition, records[start:stop])
            yield part, self._without(self._unbegun(run.partition, part.first_offset))

    def _unbegun(self, partition: str, offset: int) -> frozenset[int]:
        begins = self._begins[partition]
        later = begins[bisect_right(begins, offset, key=lambda begin: begin[0]) :]
        return frozenset(number for _, number in later)

    def _without(self, left_out: frozenset[int]) -> Reader:
        """Not an `lru_cache`, whose cycle would keep every earlier catalog's readers in memory."""
        if left_out not in self._kept:
            if len(self._kept) >= _MOST_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[left_out] = self._build(left_out)
        return self._kept[left_out]

    def _build(self, left_out: frozenset[int]) -> Reader:
        entries = [entry for entry in self._entries if entry.number not in left_out]
        services = self._services
        self._latest = Reader(services.config.events, services.fields, entries, self._latest)
        return self._latest


def first_offset(entry: Entry, partition: str, topic_id: str) -> int:
    offset, then_id = entry.since.get(partition, (0, topic_id))
    return offset if then_id in ("", topic_id) else 0


def _offset_of(record: Any) -> int:
    offset: int = record.offset()
    return offset
