"""Shows how recent records would be read."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from confluent_kafka import Message

from banditd.counting.rows import ANY_EXPERIMENT, Conversions, Impressions, Rows
from banditd.counting.rules import Rules
from banditd.counting.tally import tally
from banditd.errors import UserError
from banditd.events.fields import Fields, Parsed
from banditd.events.reader import Reader
from banditd.events.routes import Router, goals_of
from banditd.events.spelling import text, texts, times_ms
from banditd.experiments.entry import Entry
from banditd.policy.allocate import rfc3339
from banditd.report.segments import place
from banditd.report.wording import quantity
from banditd.tables import console, table
from banditd_schemas.config import Config
from banditd_schemas.names import folded

_RECORDS_AT_ONCE = 200  # bounds memory, however large they are
_MOST_KINDS = 1000  # of events; strangers can make up any number
_SHOWN_OF_AN_OUTCOME = 6
_OUTCOMES = ("impression", "conversion", "refund", "link", "ignored", "rejected")


def show_sample(config: Config, entries: list[Entry], records: Iterable[Message]) -> None:
    """Raises UserError if all are rejected."""
    sample, remaining = _Sample(config, entries), iter(records)
    while some := list(islice(remaining, _RECORDS_AT_ONCE)):
        sample.add(some)
    if not sample.records:
        print("There are no records yet to try the mapping on.")
        return
    out, totals, rows = console(), sample.totals, Rows.joined(sample.rows)
    out.print("", table(["record", "outcome", "read as", "alike"], sample.examples(), left=3), "")
    out.print(
        f"{quantity(totals.total(), 'events')} in {quantity(sample.records, 'recent records')}: "
        + ", ".join(f"{totals[each]:,} {each}" for each in _OUTCOMES if totals[each])
    )
    for reason, count in sample.reasons.most_common():
        out.print(f"rejected as {reason}: {count:,}")
    for kind in ("impression", "conversion"):
        if not totals[kind]:
            out.print(f"No {kind} is among them. If there should be, see [events] and `goal`.")
    if len(rows.impressions) and len(rows.conversions):
        out.print(_matching(rows, Rules(entries)))
    if totals["rejected"] == totals.total():
        raise UserError("every event in the sample is rejected")


def _matching(rows: Rows, rules: Rules) -> str:
    counted, total = tally(rules.relevant(rows), rules), len(rows.conversions)
    found = total - counted.waiting.total()
    said = f"{found / total:.0%} of conversions ({found:,} of {total:,}) find an impression"
    doubt = " Theirs may be older than the sample; if not, the ids differ." * (found < total / 2)
    return f"{said} of the same person in the sample.{doubt}"


class _Sample:
    """One event stands for all with its type, experiment, arm and fault, between two `starts`."""

    def __init__(self, config: Config, entries: list[Entry]) -> None:
        self._entries, self._router = entries, Router(config.events, entries)
        self._reader = Reader(config.events, Fields(config), entries)
        # Conversions count from a little earlier than impressions.
        timed = [entry.definition for entry in entries if entry.definition.starts]
        self._starts_ms = sorted({d.starts_ms - by for d in timed for by in (0, d.clock_skew_ms)})
        self._sizes = Counter[Any]()
        self._readings: dict[Any, tuple[str, str, str]] = {}
        self.records, self.totals, self.reasons = 0, Counter[str](), Counter[str]()
        self.rows: list[Rows] = []

    def add(self, records: list[Message]) -> None:
        fields = self._reader.fields
        events = fields.parse(records)
        batch = self._reader.read_events(events)
        self.records += len(records)
        self.rows.append(batch.rows)
        self.reasons.update(fault.reason for fault in batch.faults.values())
        names = (texts(fields.column(name, events)) for name in ("type", "experiment", "arm"))
        ids = (sum(map(bool, each)) > 1 for each in zip(*fields.id_columns(events), strict=True))
        for i, alike in enumerate(zip(*names, ids, self._starts_passed(events), strict=True)):
            kind = *alike, batch.faults[i].reason if i in batch.faults else ""
            reading = self._readings.get(kind) or self._reading(events.only([i]), alike[:3])
            if len(self._readings) < _MOST_KINDS or reading[1] not in ("ignored", "rejected"):
                self._readings[kind] = reading
            self._sizes[kind if kind in self._readings else None] += 1
            self.totals[reading[1]] += 1

    def examples(self) -> Iterator[tuple[str, ...]]:
        for outcome in _OUTCOMES:
            kinds = (kind for kind, _ in self._sizes.most_common() if kind)
            own = (kind for kind in kinds if self._readings[kind][1] == outcome)
            for kind in islice(own, _SHOWN_OF_AN_OUTCOME):
                yield *self._readings[kind], f"{self._sizes[kind]:,}"

    def _starts_passed(self, events: Parsed) -> list[int]:
        own_ms = times_ms(self._reader.fields.column("timestamp", events), {})
        stamps_ms = [record.timestamp()[1] for record in events.records]
        at_ms = np.where(np.isnan(own_ms), stamps_ms, own_ms)
        passed: list[int] = np.searchsorted(self._starts_ms, at_ms, "right").tolist()
        return passed

    def _reading(self, event: Parsed, names: Any) -> tuple[str, str, str]:
        record: Any = event.records[0]
        return f"{record.topic()}:{record.partition()}@{record.offset()}", *self._outcome(
            event, names
        )

    def _outcome(self, event: Parsed, names: Any) -> tuple[str, str]:
        batch, fields, entries = self._reader.read_events(event), self._reader.fields, self._entries
        ids = [repr(text(id_))[:62] for (id_,) in fields.id_columns(event)]
        rows, (document,) = batch.rows, event.documents
        blocked = "; ".join(fields.obstacles(document))
        if fault := batch.faults.get(0):
            return "rejected", f"{fault.reason}: {blocked or fault.detail}"
        if document is None:
            made_none = event.records[0].value() is not None
            return "ignored", "the transform made no event of it" if made_none else "a tombstone"
        if len(rows.impressions):
            return "impression", _impression(rows.impressions, ids, entries)
        if len(rows.conversions):
            return _conversion(rows.conversions, folded(names[0] or ""), ids, entries)
        if len(links := rows.links):
            return "link", f"person {ids[links.rank[0]]} is {ids[links.other_rank[0]]}"
        why = blocked or self._router.route(names).unwanted[:200]
        return "ignored", why or f"it is dated before {names[1]!r} starts"


def _impression(row: Impressions, ids: list[str], entries: list[Entry]) -> str:
    entry = next(entry for entry in entries if entry.number == row.experiment[0])
    when = entry.definition.segmentation.when(int(row.segment[0]))
    segment = f", where {place(when)}" if when else ""
    return f"{_who(row, ids)} on arm {entry.slots[row.arm[0]]} of {entry.name}{segment}"


def _conversion(
    row: Conversions, kind: str, ids: list[str], entries: list[Entry]
) -> tuple[str, str]:
    takers = [
        entry
        for entry in entries
        if entry.number == row.experiment[0]
        or (row.experiment[0] == ANY_EXPERIMENT and kind in dict(goals_of(entry.definition)))
    ]
    metrics = (each for entry in takers for each in entry.definition.every_metric)
    refunds = {folded(each.refunds or "") for each in metrics}
    value = "" if np.isnan(row.value[0]) else f", value {row.value[0]:g},"
    names = ", ".join(entry.name for entry in takers[:10])
    return "refund" if kind in refunds else "conversion", f"{_who(row, ids)}{value} for {names}"


def _who(row: Impressions | Conversions, ids: list[str]) -> str:
    return f"person {ids[row.rank[0]]} at {rfc3339(int(row.time_ms[0]))}"
