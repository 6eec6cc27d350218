"""Turns a batch of records into rows, and the faults of those that cannot be read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from banditd.counting.rows import Conversions, Impressions, Links, Rows, resend_keys
from banditd.counting.table import spread
from banditd.events import spelling
from banditd.events.attributes import Attributes
from banditd.events.fields import Faults, Fields, Parsed, Record, attribute_field
from banditd.events.ids import Ids, id_hashes, read_ids
from banditd.events.route_table import RouteTable
from banditd.events.routes import Router
from banditd.experiments.entry import Entry
from banditd.model.counts import Floats, Ints, Mask
from banditd_schemas.config import Events


@dataclass(frozen=True)
class Batch:
    rows: Rows
    faults: Faults  # by record
    uncounted: Counter[str]  # the outcomes that are settled here: link, ignored, and each fault


class Reader:
    def __init__(
        self, mapping: Events, fields: Fields, entries: list[Entry], like: "Reader | None" = None
    ) -> None:
        """It takes over what `like` has learned of names, if that read nearly the same."""
        self._attributes = Attributes(entries)
        self.fields = fields.with_attributes(self._attributes.names)
        self._table: RouteTable = RouteTable(
            Router(mapping, entries), like._table if like else None
        )

    def read(self, records: Sequence[Record]) -> Batch:
        if not records:
            return Batch(Rows(), {}, Counter())
        events = self.fields.parse(records)
        batch = self.read_events(events)
        # A record with several bad events is dead-lettered once, for the first of them.
        faults = {events.origins[i]: batch.faults[i] for i in sorted(batch.faults, reverse=True)}
        return Batch(batch.rows, faults, batch.uncounted)

    def read_events(self, events: Parsed) -> Batch:
        """Its faults are by event."""
        faults, records, source = Faults(), events.records, _Source(self.fields, events)
        routes, targets = self._table.look_up(*map(source.column, ("type", "experiment", "arm")))
        for position in np.flatnonzero(routes.refused).tolist():
            if events.documents[position] is not None:
                faults[position] = self._table.faults[routes.key[position]]
        wanted, unread = routes.targets > 0, Faults()
        for position, fault in events.faults.items():
            # Its headers may show that it is none of ours.
            if events.documents[position] is None or wanted[position] or position in faults:
                faults[position], wanted[position] = fault, False

        ids = read_ids(self.fields.id_columns(events), wanted, unread)
        linking = np.zeros(len(records), dtype=bool)
        linking[ids.linking] = True
        times_ms, own_times_ms = source.times_ms(wanted | linking, unread)
        # An event that is none of ours is not rejected, however odd it is.
        faults |= {position: fault for position, fault in unread.items() if wanted[position]}
        wanted[list(unread)] = False
        linking &= times_ms >= 0

        record, at = spread(routes.first_target, routes.targets * wanted)
        target, converts = targets[at], routes.goal[record] != 0
        begun = times_ms[record] >= target.starts_ms
        shown, converts = begun & ~converts, begun & converts
        impressions = Impressions.of(
            int(shown.sum()),
            **_whose(ids, times_ms, record[shown]),
            experiment=target.experiment[shown],
            arm=target.arm[shown],
            segment=self._attributes.segments(
                source.attribute, record[shown], target.experiment[shown]
            ),
        )
        counted = np.zeros(len(records), dtype=bool)
        counted[record[shown]] = True

        record, target = record[converts], target[converts]
        # A bad value spoils only the metrics that need one.
        converting = _Source(self.fields, events.only(record.tolist()))
        values, bad_values = converting.values(routes.some_need_value[record])
        faults |= {int(record[i]): fault for i, fault in bad_values.items()}
        event_ids = id_hashes(converting.column("event_id"), {})
        conversions = Conversions.of(
            len(record),
            **_whose(ids, times_ms, record),
            experiment=target.experiment,
            goal=routes.goal[record],
            own=target.own,
            value=values,
            resend_key=np.where(event_ids, event_ids, resend_keys(own_times_ms[record], values)),
        )[~(np.isnan(values) & routes.all_need_value[record])]
        counted[record] = counted[list(faults)] = True

        uncounted = Counter(fault.reason for fault in faults.values())
        uncounted["link"] = int((~counted & linking).sum())
        uncounted["ignored"] = int((~counted & ~linking).sum())
        return Batch(Rows(impressions, conversions, _links(ids, times_ms)), faults, uncounted)


@dataclass(frozen=True)
class _Source:
    fields: Fields
    events: Parsed

    def column(self, field: str) -> list[Any]:
        return self.fields.column(field, self.events)

    def attribute(self, name: str) -> list[Any]:
        return self.column(attribute_field(name))

    def times_ms(self, needed: Mask, faults: Faults) -> tuple[Ints, Ints]:
        """Each event's time, and the time that it has of its own. Both are -1 for none."""
        chosen, found = np.flatnonzero(needed), Faults()
        column = self.column("timestamp")
        column = column if needed.all() else list(compress(column, needed.tolist()))
        own_ms = np.full(len(needed), -1.0)
        own_ms[chosen] = spelling.times_ms(column, found)
        for i, fault in found.items():
            faults.setdefault(int(chosen[i]), fault)
            own_ms[chosen[i]] = -1
        untimed = np.isnan(own_ms)
        own_ms[untimed] = -1
        times_ms = own_ms.astype(np.int64)
        if untimed.any():
            records = compress(self.events.records, untimed.tolist())
            stamps = [each.timestamp()[1] for each in records]
            times_ms[untimed] = spelling.record_times_ms(stamps)
        return times_ms, own_ms.astype(np.int64)

    def values(self, needed: Mask) -> tuple[Floats, Faults]:
        """NaN where there is none, or a bad one."""
        column = self.column("value")
        values = spelling.values(column)
        bad = np.flatnonzero(np.isnan(values) & needed).tolist()
        return values, {i: spelling.bad_value(column[i]) for i in bad}


def _whose(ids: Ids, times_ms: Ints, records: Ints) -> dict[str, Any]:
    return {"id": ids.strongest[records], "rank": ids.rank[records], "time_ms": times_ms[records]}


def _links(ids: Ids, times_ms: Ints) -> Links:
    at = ids.linking
    links = Links(ids.weaker, times_ms[at], ids.weaker_rank, ids.strongest[at], ids.rank[at])
    return links[links.time_ms >= 0]
