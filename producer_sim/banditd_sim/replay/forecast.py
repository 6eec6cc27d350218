"""What the daemon will make of records, by its own reader and before any is sent."""

from collections import Counter
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from banditd.counting.rows import goal_hash
from banditd.errors import UserError
from banditd.events.fields import Fields
from banditd.events.reader import Batch, Reader
from banditd.experiments.catalog import Catalog, applying
from banditd_schemas.config import Config
from banditd_sim.live.dialect import Headers

# Its line or place in the file, its value, its headers, and whether it is for the first topic.
Outgoing = tuple[int, bytes, Headers, bool]

_MOST_BYTES = 999_000  # a producer takes a million, with its framing


class _Record(Struct, gc=False):
    """Stands for a Kafka message, which takes ten times as long to make."""

    _topic: str
    _value: bytes
    _headers: Headers
    _time_ms: int

    def topic(self) -> str:
        return self._topic

    def value(self) -> bytes:
        return self._value

    def headers(self) -> list[tuple[str, bytes]]:
        return [(name, text.encode()) for name, text in (self._headers or {}).items()]

    def timestamp(self) -> tuple[int, int]:
        return 1, self._time_ms


class Forecast:
    def __init__(self, config: Config, place: str, now_ms: int, *, mapped: bool) -> None:
        """`mapped` records are written as the mapping reads them, which is after any transform."""
        self._place, self._now_ms = place, now_ms
        self._topics = config.kafka.topic_list
        self._reader = _reader(config)
        self._untransformed = None
        if mapped and config.events.transform:
            events = replace(config.events, transform=None)
            self._untransformed = _reader(replace(config, events=events))
        metrics = [m for each in config.experiments.values() for m in each.every_metric]
        self._refund_goals = np.array([goal_hash(m.refunds) for m in metrics], dtype=np.uint64)
        self.records = self.impressions = self.conversions = self.refunds = self.links = 0
        self._uncounted = Counter[str]()
        self._first_faults: dict[str, str] = {}

    def add(self, outgoing: Sequence[Outgoing]) -> None:
        sizes = list(map(len, map(itemgetter(1), outgoing)))
        if (most := max(sizes)) > _MOST_BYTES:
            number = outgoing[sizes.index(most)][0]
            raise UserError(f"{self._place} {number}: the record is over {_MOST_BYTES:,} bytes")
        records = [
            _Record(self._topics[0 if first else -1], value, headers, self._now_ms)
            for _, value, headers, first in outgoing
        ]
        batch = self._reader.read(records)
        if self._untransformed and _bytes(batch) != _bytes(self._untransformed.read(records)):
            raise UserError(
                "events.transform would change or drop the events that are made from this table:"
                " replay the stream's own records, or use a configuration with no transform"
            )
        refunds = int(np.isin(batch.rows.conversions.goal, self._refund_goals).sum())
        self.records += len(records)
        self.impressions += len(batch.rows.impressions)
        self.conversions += len(batch.rows.conversions) - refunds
        self.refunds += refunds
        self.links += len(batch.rows.links)
        self._uncounted += batch.uncounted
        for position, fault in sorted(batch.faults.items()):
            if fault.reason not in self._first_faults:
                where = f"{self._place} {outgoing[position][0]}"
                self._first_faults[fault.reason] = f"{where}: {fault.detail}"

    @property
    def summary(self) -> str:
        refunds = f", and {self.refunds:,} refunds" if self.refunds else ""
        return f"{self.impressions:,} impressions and {self.conversions:,} conversions{refunds}"

    @property
    def remarks(self) -> list[str]:
        remarks = [
            f"the daemon will reject {self._uncounted[reason]:,} as {reason}, first at {example}"
            for reason, example in self._first_faults.items()
        ]
        if ignored := self._uncounted["ignored"]:
            remarks.append(
                f"the daemon will ignore {ignored:,} that are no impression or goal of this"
                " configuration's experiments, or are from before they start"
            )
        return remarks

    @property
    def counts(self) -> bool:
        only_links = self.links and not self._first_faults
        return bool(self.impressions or self.conversions or self.refunds or only_links)

    @property
    def objection(self) -> str | None:
        """Why the file is not worth sending."""
        if not self.counts:
            return "; ".join(["none of it would count", *self.remarks])
        if "bad_value" in self._first_faults and not self.conversions:
            return "; ".join(["no conversion would count", *self.remarks])
        return None


def _reader(config: Config) -> Reader:
    catalog = Catalog().updated(applying(Catalog(), config.experiments), 0)
    return Reader(config.events, Fields(config), catalog.counted)


def _bytes(batch: Batch) -> list[bytes]:
    return [column.tobytes() for table in batch.rows.tables for column in table.columns]
