"""`banditd-sim replay`: a log of past traffic, sent to Kafka."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from xxhash import xxh3_64

from banditd.errors import BadRecord, UserError
from banditd.events import spelling
from banditd.events.fields import attribute_field
from banditd_schemas.config import Config
from banditd_schemas.events import Conversion, Event, Impression
from banditd_schemas.names import folded
from banditd_sim.compare import progress_bar
from banditd_sim.sender import Sender
from banditd_sim.sheets import open_text, read_rows

T = TypeVar("T")

_USUAL_HEADINGS = {
    "type": ["type", "event"],
    "experiment": ["experiment", "experiment_id"],
    "arm": ["arm", "variant", "variation", "variation_id", "item_id"],
    "unit": ["unit_id", "user_id", "unit"],
    "timestamp": ["timestamp", "time"],
    "converted": ["converted", "conversion", "click", "clicked"],
    "value": ["value", "revenue"],
}
_YES, _NO = {"1", "1.0", "true", "yes"}, {"", "0", "0.0", "false", "no"}


def replay(
    path: Path, config: Config, experiment: str | None, columns: dict[str, str | None]
) -> None:
    sender = Sender(config)
    # A first pass finds any bad row, so that a file is sent whole or not at all.
    if path.suffix.lower() in (".csv", ".tsv"):
        events = partial(read_events, path, config, experiment, columns)
        kinds = Counter(type(event) for event in events())
        _send_all(sender.send, events(), kinds.total())
        summary = f"{kinds[Impression]:,} impressions and {kinds[Conversion]:,} conversions"
    elif experiment or any(columns.values()):
        raise UserError(
            "options are for CSV; JSON Lines are sent as they are, and read by [events]"
        )
    else:
        total = sum(1 for _ in _lines(path))
        _send_all(sender.send_raw, _lines(path), total)
        summary = f"{total:,} records"
    sender.finish()
    print(f"sent {summary}")


def _send_all(send: Callable[[T], None], items: Iterator[T], total: int) -> None:
    with progress_bar("events", total) as advance:
        for sent, item in enumerate(items, 1):
            send(item)
            if sent % 1000 == 0:
                advance(1000)


def read_events(
    path: Path, config: Config, experiment: str | None, chosen: dict[str, str | None]
) -> Iterator[Event]:
    """A row is a trial, with a column that says if it converted; or an event, with its type."""
    columns = {
        f: [name] if (name := chosen.get(f)) else usual for f, usual in _USUAL_HEADINGS.items()
    }
    attributes = {name for each in config.experiments.values() for name in each.segments}
    columns |= {attribute_field(name): [name] for name in attributes}
    optional = {field for field in columns if field != "arm" and not chosen.get(field)}
    only = next(iter(config.experiments)) if len(config.experiments) == 1 else None
    digest = _digest(path)
    for line, row in read_rows(path, columns, optional):
        try:
            if "converted" not in row and not ("type" in row and "unit" in row):
                raise UserError("give --converted-column, or --type-column and --unit-column")
            name = experiment or row.get("experiment", only)
            if name is None:
                raise UserError("no experiment is named: give --experiment")
            # Without ids, each row is a unit, and sending the file again repeats the same ones.
            yield from _events_of(row, config, name, row.get("unit", f"{digest}-{line}"))
        except (UserError, BadRecord) as error:
            cause = error.detail if isinstance(error, BadRecord) else error
            raise UserError(f"{path}, line {line}: {cause}") from None


def _events_of(row: dict[str, str], config: Config, experiment: str, unit: str) -> Iterator[Event]:
    time = spelling.epoch(row.get("timestamp"))
    if "converted" in row:
        shown, converted = True, folded(row["converted"]) in _YES
        if not converted and folded(row["converted"]) not in _NO:
            raise UserError(f"{row['converted'][:40]!r} is not 1, 0, true, false, yes or no")
    else:
        goals = (each.goal or "conversion" for each in config.experiments.values())
        shown = folded(row["type"]) in map(folded, ("impression", *config.events.impressions))
        converted = folded(row["type"]) in map(
            folded, ("conversion", *config.events.conversions, *goals)
        )
    if (shown or converted) and not unit:
        raise UserError("the unit is empty")
    if shown:
        if not (row["arm"] and experiment):
            raise UserError("the arm or the experiment is empty")
        prefix = attribute_field("")
        attributes = {k.removeprefix(prefix): v for k, v in row.items() if k.startswith(prefix)}
        yield Impression(experiment, row["arm"], unit, time, attributes=dict(attributes))
    if converted:
        yield Conversion(
            experiment, unit, time, spelling.amount(row["value"]) if row.get("value") else None
        )


def _lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if line and not (line.startswith("{") and line.endswith("}")):
                raise UserError(f"{path}, line {number}: not one JSON object on a line of its own")
            if line:
                yield line


def _digest(path: Path) -> str:
    digest = xxh3_64()
    with open_text(path) as file:
        while text := file.read(1 << 20):
            digest.update(text.encode())
    return digest.hexdigest()
