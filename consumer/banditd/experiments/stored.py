"""Reads stored catalogs and entries, which a newer release may have written.

What this release cannot read is set aside under `unread`, and is written back there. Every release
puts it back in place before it reads. A key at its default is not stored, so only an experiment
that uses a new key is affected. A default must therefore never change; a test holds them still.
"""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry, Format1
from banditd_schemas.experiment import Experiment, Metric

Document = dict[str, Any]

_last: dict[bytes, Entry] = {}  # from one catalog to the next, nearly all entries are the same


def decode_catalog(stored: bytes) -> Catalog:
    parts = msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
    each = msgspec.json.decode(parts.pop("entries"), type=dict[str, msgspec.Raw])
    texts = {name: bytes(entry) for name, entry in each.items()}
    entries = {n: _last.get(t) or _entry(msgspec.json.decode(t)) for n, t in texts.items()}
    _last.clear()
    _last.update(zip(texts.values(), entries.values(), strict=True))
    document = _whole({key: msgspec.json.decode(part) for key, part in parts.items()})
    catalog = msgspec.convert(document, Catalog)
    return replace(catalog, entries=entries, unread=_unknown(document, Catalog))


def decode_entry(stored: bytes | str) -> Entry:
    """Raises msgspec.DecodeError if it is no entry of any release."""
    document = msgspec.json.decode(stored, type=Document)
    # Release 0.1.0 wrote this in place of a number.
    incarnation = document.pop("incarnation", 0)
    entry = _entry(document)
    return entry if entry.number else replace(entry, format_1=Format1(incarnation, 0))


def _entry(document: Document) -> Entry:
    document = _whole(document)
    unread, outgoing = _unknown(document, Entry), document.pop("outgoing", None)
    try:
        entry = msgspec.convert(document, Entry)
    except msgspec.ValidationError:
        definition = msgspec.convert(document.get("definition"), Document)
        entry = msgspec.convert(document | {"definition": _readable_definition(definition)}, Entry)
        unread["definition"] = definition
    if unread:
        # Its weights hold while a release that does not know its rules is the publisher.
        entry = replace(entry, paused=True, unread=unread | {"paused": entry.paused})
    return replace(entry, outgoing=_entry(outgoing)) if outgoing else entry


def _whole(document: Document) -> Document:
    unread: Document = document.pop("unread", {})
    return document | unread


def _unknown(document: Document, kind: type[Struct]) -> Document:
    return {key: value for key, value in document.items() if key not in kind.__struct_fields__}


def _readable_definition(definition: Document) -> Document:
    metrics = definition.get("metrics", {})
    metrics = {name: _readable(each, Metric, "goal") for name, each in metrics.items()}
    return _readable(definition | {"metrics": metrics}, Experiment, "arms")


def _readable(table: Document, kind: type[Struct], required: str) -> Document:
    """As much of the table as is valid."""
    known = {key: table[key] for key in kind.__struct_fields__ if key in table}
    kept = {required: table.get(required)}
    # All at once first, as some keys are valid only together.
    for more in (known, *({key: value} for key, value in known.items())):
        with suppress(msgspec.ValidationError):
            msgspec.convert(kept | more, kind)
            kept |= more
    return kept
