"""Reads each record for the experiments that had begun by its offset, however late it is read."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

from banditd.events.reader import Reader
from banditd.experiments.entry import Entry
from banditd.kafka.source import Run
from banditd.services import Services


class Readers:
    def __init__(self, services: Services, entries: list[Entry], topic_ids: dict[str, str]) -> None:
        self._services, self._entries = services, entries
        self._without = lru_cache(32)(self._build)
        self._begins = {
            partition: sorted(
                (offset, entry.number)
                for entry in entries
                if (offset := first_offset(entry, partition, topic_id))
            )
            for partition, topic_id in topic_ids.items()
        }

    @property
    def for_all(self) -> Reader:
        return self._without(frozenset())

    def all_begun(self, run: Run) -> bool:
        begins = self._begins[run.partition]
        return not begins or begins[-1][0] <= run.first_offset

    def split(self, run: Run, also_at: Iterable[int] = ()) -> Iterator[tuple[Run, Reader]]:
        """Cuts the run where an experiment begins."""
        begins, messages = self._begins[run.partition], run.messages
        offsets = {*also_at, *(offset for offset, _ in begins)}
        inside = (offset for offset in offsets if run.first_offset < offset < run.end[0])
        cuts = {bisect_left(messages, offset, key=_offset_of) for offset in inside}
        for start, stop in pairwise(sorted({0, *cuts, len(messages)})):
            part = Run(run.partition, messages[start:stop])
            later = begins[bisect_right(begins, part.first_offset, key=lambda begin: begin[0]) :]
            yield part, self._without(frozenset(number for _, number in later))

    def _build(self, left_out: frozenset[int]) -> Reader:
        entries = [entry for entry in self._entries if entry.number not in left_out]
        return Reader(self._services.config.events, self._services.fields, entries)


def first_offset(entry: Entry, partition: str, topic_id: str) -> int:
    offset, then_id = entry.since.get(partition, (0, topic_id))
    return offset if then_id in ("", topic_id) else 0


def _offset_of(message: Any) -> int:
    offset: int = message.offset()
    return offset
