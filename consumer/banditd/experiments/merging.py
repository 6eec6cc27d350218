"""Brings a catalog that has gone back in time level with what is known elsewhere."""

from collections.abc import Iterable
from itertools import count

from msgspec.structs import replace

from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.experiments.inputs import Inputs


def merged(stored: Catalog, entries: Iterable[Entry], inputs: Inputs | None = None) -> Catalog:
    """The newer of each, by revision. It is `stored` itself if that lacks nothing."""
    newer = [entry for entry in entries if is_lacking(stored, entry)]
    inputs = inputs if inputs and _is_newer(inputs, stored.inputs) else None
    if not (newer or inputs):
        return stored
    numbers = count(max([stored.last_number, *(entry.number for entry in newer)]) + 1)
    result, last_number = dict(stored.entries), stored.last_number
    for entry in newer:
        entry = _placed(entry, stored.entries.get(entry.name), last_number)
        result[entry.name] = entry if entry.number else replace(entry, number=next(numbers))
    changes: list[Entry | Inputs] = [*newer, inputs] if inputs else [*newer]
    revision = max(stored.revision, *(each.revision for each in changes)) + 1
    inputs = inputs or stored.inputs
    return replace(
        stored, revision=revision, entries=result, counting_revision=revision, inputs=inputs
    )


def is_lacking(stored: Catalog, entry: Entry) -> bool:
    """One that has lapsed and left stays out. Revisions are times."""
    own = stored.entries.get(entry.name)
    return _is_newer(entry, own) if own else not entry.has_lapsed(stored.revision)


def _is_newer(found: Entry | Inputs, stored: Entry | Inputs | None) -> bool:
    return stored is None or found.revision > stored.revision


def _placed(entry: Entry, old: Entry | None, last_number: int) -> Entry:
    """Without a number, if its own may have been given to another: it is then counted afresh."""
    if not entry.number:  # release 0.1.0 wrote it
        place = old and old.format_1
        if old and place and entry.format_1 and place.incarnation == entry.format_1.incarnation:
            return replace(entry, number=old.number, format_1=place)
        return replace(entry, format_1=None)
    own = {old.number, old.shown.number} if old else set()
    if all(n in own or n > last_number for n in (entry.number, entry.shown.number)):
        return entry
    return replace(entry, number=0, outgoing=None, format_1=None)
