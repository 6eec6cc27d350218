"""Shows how recent records would be read."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from confluent_kafka import Message

from banditd.counting.rows import ANY_EXPERIMENT, Conversions, Impressions
from banditd.events.fields import Fields
from banditd.events.reader import Reader
from banditd.events.routes import Router, goals_of
from banditd.events.spelling import text
from banditd.experiments.entry import Entry
from banditd.policy.allocate import rfc3339
from banditd.report.segments import place
from banditd.tables import console, table
from banditd_schemas.config import Config
from banditd_schemas.names import folded


def show_sample(config: Config, entries: list[Entry], messages: list[Message]) -> None:
    if not messages:
        print("There are no records yet to try the mapping on.")
        return
    rows = list(_readings(config, entries, messages))
    totals = Counter(outcome for _, outcome, _ in rows)
    out = console()
    out.print("", table(["record", "outcome", "read as"], rows, left=3), "")
    out.print(
        f"{len(rows)} recent records: " + ", ".join(f"{n} {kind}" for kind, n in totals.items())
    )
    for kind in ("impression", "conversion"):
        if not totals[kind]:
            out.print(f"No {kind} is among them. If there should be, see [events] and `goal`.")


def _readings(
    config: Config, entries: list[Entry], messages: list[Message]
) -> Iterator[tuple[str, str, str]]:
    fields, router = Fields(config), Router(config.events, entries)
    reader = Reader(config.events, fields, entries)
    for message in messages:
        at = f"{message.topic()}:{message.partition()}@{message.offset()}"
        batch, documents = reader.read([message]), fields.parse([message.value()], {})
        kind, experiment, arm = (
            text(fields.column(name, documents, [message])[0])
            for name in ("type", "experiment", "arm")
        )
        ids = [repr(text(id_))[:62] for (id_,) in fields.id_columns(documents, [message])]
        rows = batch.rows
        if fault := batch.faults.get(0):
            yield at, "rejected", f"{fault.reason}: {fault.detail}"
        elif documents[0] is None:
            yield at, "ignored", "a tombstone"
        elif len(rows.impressions):
            yield at, "impression", _impression(rows.impressions, ids, entries)
        elif len(rows.conversions):
            yield at, *_conversion(rows.conversions, folded(kind or ""), ids, entries)
        elif len(links := rows.links):
            yield at, "link", f"unit {ids[links.rank[0]]} is {ids[links.other_rank[0]]}"
        else:
            why = router.route((kind, experiment, arm)).unwanted[:200]
            yield at, "ignored", why or f"it is dated before {experiment!r} starts"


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
    return f"unit {ids[row.rank[0]]} at {rfc3339(int(row.time_ms[0]))}"
