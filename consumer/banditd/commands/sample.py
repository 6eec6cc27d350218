"""Shows how recent records would be read."""

from collections import Counter
from collections.abc import Iterator

from confluent_kafka import Message

from banditd.events.fields import Fields
from banditd.events.reader import Batch, Reader
from banditd.events.routes import CONVERSION, Router
from banditd.events.spelling import texts
from banditd.experiments.catalog import Entry
from banditd.policy.allocate import rfc3339
from banditd.tables import console, table
from banditd_schemas.config import Config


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
    batch = Reader(config.events, fields, entries).read(messages)
    documents = fields.parse([message.value() for message in messages], {})
    names = ("type", "experiment", "arm", "unit_id")
    columns = [texts(fields.column(name, documents, messages)) for name in names]
    for i, (kind, experiment, arm, unit) in enumerate(zip(*columns, strict=True)):
        place = f"{messages[i].topic()}:{messages[i].partition()}@{messages[i].offset()}"
        if fault := batch.faults.get(i):
            yield place, "rejected", f"{fault.reason}: {fault.detail}"
        elif documents[i] is None:
            yield place, "ignored", "a tombstone"
        elif batch.ignored[i]:
            yield place, "ignored", router.route((kind, experiment, arm)).unwanted[:200]
        else:
            yield place, *_counted(batch, i, entries, str(unit))


def _counted(batch: Batch, i: int, entries: list[Entry], unit: str) -> tuple[str, str]:
    targets = [entries[t] for t in batch.targets[batch.first_target[i] :][: batch.fan_out[i]]]
    text = f"unit {unit[:60]!r} at {rfc3339(int(batch.time_ms[i]))}"
    if batch.arm[i] != CONVERSION:
        return "impression", f"{text} on arm {targets[0].slots[batch.arm[i]]} of {targets[0].name}"
    if any(t.definition.reward == "value" for t in targets):
        text += f", value {batch.value[i]:g},"
    return "conversion", f"{text} for {', '.join(target.name for target in targets[:10])}"
