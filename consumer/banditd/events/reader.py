"""Turns a batch of records into events to count, and the faults of those that cannot be."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from banditd.errors import BadRecord
from banditd.events import spelling
from banditd.events.fields import Faults, Fields, Record
from banditd.events.routes import CONVERSION, Names, Router
from banditd.experiments.catalog import Entry
from banditd.model.counts import Floats, Ints, Mask
from banditd_schemas.config import Events

# Strangers' names are cached too, so the cache must be able to start again.
_MAX_CACHED_CHARACTERS = 4_000_000


@dataclass(frozen=True)
class Batch:
    """Columns with one place per record. A record counts in `fan_out` experiments."""

    fan_out: Ints
    first_target: Ints  # where its experiments start in `targets`
    targets: Ints  # positions in the list of entries
    arm: Ints
    unit: NDArray[np.uint64]
    time_ms: Ints
    value: Floats  # NaN where it is needed and bad
    ignored: Mask
    faults: Faults

    def expand(self, records: Ints) -> tuple[Ints, Ints]:
        """One (record, experiment) pair for each experiment that each of `records` counts in."""
        fan_out = self.fan_out[records]
        repeated = np.repeat(records, fan_out)
        nth = np.arange(len(repeated)) - np.repeat(fan_out.cumsum() - fan_out, fan_out)
        return repeated, self.targets[self.first_target[repeated] + nth]


class _RouteTable(dict[Names, int]):
    """Numbers each distinct set of names, so that a batch is routed by array look-ups."""

    def __init__(self, router: Router, entries: list[Entry]) -> None:
        self._router = router
        self._wants_value = [entry.definition.reward == "value" for entry in entries]
        self._rows: list[tuple[int, int, int, bool, bool]] = []
        self._targets: list[int] = []
        self._arrays: tuple[Ints, Ints] | None = None
        self.faults: dict[int, BadRecord] = {}
        self.characters = 0

    def __missing__(self, names: Names) -> int:
        route = self._router.route(names)
        number = self[names] = len(self)
        valued = route.arm == CONVERSION and any(self._wants_value[i] for i in route.experiments)
        refused = route.fault is not None
        self._rows.append((len(route.experiments), len(self._targets), route.arm, valued, refused))
        self._targets += route.experiments
        self._arrays = None
        if route.fault:
            self.faults[number] = route.fault
        self.characters += 30 + len(route.experiments) + sum(len(name or "") for name in names)
        return number

    def arrays(self) -> tuple[Ints, Ints]:
        if self._arrays is None:
            self._arrays = np.array(self._rows).T.copy(), np.array(self._targets, dtype=np.int64)
        return self._arrays


class Reader:
    def __init__(self, mapping: Events, fields: Fields, entries: list[Entry]) -> None:
        self.entries = entries
        self._fields = fields
        self._router = Router(mapping, entries)
        self._table = _RouteTable(self._router, entries)

    def read(self, records: Sequence[Record]) -> Batch:
        faults: Faults = {}
        documents = self._fields.parse([record.value() for record in records], faults)
        numbers = self._route(documents, records)
        rows, targets = self._table.arrays()
        fan_out, first_target, arm, valued, refused = rows[:, numbers]
        for position in np.flatnonzero(refused).tolist():
            if documents[position] is not None:
                faults[position] = self._table.faults[numbers[position]]
        fan_out[list(faults)] = 0

        def read(field: str, where: Mask, convert: Any, dtype: Any) -> Any:
            chosen = np.flatnonzero(where)
            found: Faults = {}
            column = self._fields.column(field, _kept(documents, where), _kept(records, where))
            result = np.zeros(len(records), dtype)
            result[chosen] = convert(column, found)
            faults.update({int(chosen[i]): fault for i, fault in found.items()})
            return result, chosen[list(found)]

        unit, bad = read("unit_id", fan_out > 0, spelling.unit_hashes, np.uint64)
        fan_out[bad] = 0
        time_ms, bad = read("timestamp", fan_out > 0, spelling.times_ms, float)
        fan_out[bad], time_ms[bad] = 0, 0
        untimed = np.isnan(time_ms)
        if untimed.any():
            stamps = [record.timestamp()[1] for record in _kept(records, untimed)]
            time_ms[untimed] = spelling.record_times_ms(stamps)
        # A bad value spoils only the experiments that need one.
        value, bad = read("value", (fan_out > 0) & (valued > 0), spelling.values, float)
        value[bad] = np.nan

        ignored = fan_out == 0
        ignored[list(faults)] = False
        time_ms = time_ms.astype(np.int64)
        return Batch(fan_out, first_target, targets, arm, unit, time_ms, value, ignored, faults)

    def _route(self, documents: list[Any], records: Sequence[Record]) -> Ints:
        if self._table.characters > _MAX_CACHED_CHARACTERS:
            self._table = _RouteTable(self._router, self.entries)
        columns = [
            spelling.texts(self._fields.column(field, documents, records))
            for field in ("type", "experiment", "arm")
        ]
        numbers = map(self._table.__getitem__, zip(*columns, strict=True))
        return np.fromiter(numbers, np.int64, len(documents))


def _kept(items: Any, where: Mask) -> Any:
    return items if where.all() else list(compress(items, where.tolist()))
