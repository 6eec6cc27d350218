"""Makes events of a batch of records, and finds their mapped fields, a column at a time."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from banditd.errors import BadRecord, UserError
from banditd.events.shape import Shape
from banditd.events.transform import Transform
from banditd_schemas.config import FIELDS, Config, Events, SchemaRegistry
from banditd_schemas.limits import MAX_RECORD_BYTES
from banditd_schemas.paths import HEADER, parse_path

if TYPE_CHECKING:
    from banditd.events.registry import Registry

_FRAME_BYTES = 5  # Confluent's: a zero, then a schema id
_CLOUD_EVENT = f"{HEADER}ce_"
_UNREADABLE = (msgspec.DecodeError, ValueError, TypeError, RecursionError)
_to_json = msgspec.json.Encoder(decimal_format="number").encode

Faults = dict[int, BadRecord]  # by position in the batch


class Record(Protocol):
    """The part of a Kafka record that is read here."""

    def value(self) -> Any: ...
    def headers(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...
    def topic(self) -> Any: ...


@dataclass(frozen=True)
class Parsed:
    """Each list is by event. A record that has none stands as one event, whose document is None."""

    documents: list[Any]
    records: Sequence[Record]
    origins: Sequence[int]  # the position that the record had in the batch
    faults: Faults

    def only(self, positions: list[int]) -> "Parsed":
        columns: tuple[Sequence[Any], ...] = self.documents, self.records, self.origins
        documents, records, origins = ([each[at] for at in positions] for each in columns)
        places = enumerate(positions if self.faults else ())
        faults = {i: self.faults[at] for i, at in places if at in self.faults}
        return Parsed(documents, records, origins, faults)


def attribute_field(name: str) -> str:
    """It is also the attribute's path, unless the mapping gives another."""
    return f"attributes.{name}"


def paths_of(mapping: Events, attributes: Iterable[str] = ()) -> dict[str, list[str]]:
    given = {field: getattr(mapping, field) for field in FIELDS}
    for name in attributes:
        given[attribute_field(name)] = mapping.attributes.get(name, attribute_field(name))
    return {field: [p] if isinstance(p, str) else list(p) for field, p in given.items()}


class Fields:
    def __init__(self, config: Config) -> None:
        self._mapping, self._registry_settings = config.events, config.schema_registry
        self._transform = Transform(config.events.transform) if config.events.transform else None
        self._registries: dict[frozenset[str] | None, Registry] = {}
        self._compile(())

    def with_attributes(self, names: list[str]) -> "Fields":
        fields = copy(self)
        if names:
            fields._compile(names)
        return fields

    def parse(self, records: Sequence[Record]) -> Parsed:
        faults = Faults()
        if self._registry:
            bodies: list[Any] = self._registry.decode(records, faults)
        else:
            bodies = list(map(type(records[0]).value, records))
            if not self._transform and (documents := self._all_decoded(bodies)):
                return Parsed(documents, records, range(len(records)), faults)
            bodies = each(_unframed, bodies, faults, None)
        parsed = Parsed(bodies, records, range(len(records)), faults)
        if self._transform:
            parsed = self._transformed(self._transform, parsed)
        documents = self._decoded(parsed.documents, parsed.faults)
        # A CloudEvent in binary mode is an event by its headers, whatever its data.
        for path in (path for path in self._paths["type"] if path.startswith(HEADER)):
            for i in (i for i, document in enumerate(documents) if document is None):
                record = parsed.records[i]
                if _header(path, record) and not (self._transform and record.value()):
                    documents[i] = self._shape.type()
                    if not record.value():
                        parsed.faults.pop(i, None)
        return Parsed(documents, parsed.records, parsed.origins, parsed.faults)

    def column(self, field: str, events: Parsed) -> list[Any]:
        """Per event, the value at the first of the field's paths that has one."""
        column, *fallbacks = self._columns(field, events, lazily=True)
        for others in fallbacks:
            pairs = zip(column, others, strict=True)
            column = [b if (a is None or a == "") and b != "" else a for a, b in pairs]
        return column

    def id_columns(self, events: Parsed) -> list[list[Any]]:
        """From the strongest id to the weakest."""
        return self._columns("unit_id", events, lazily=False)

    def obstacles(self, document: Any) -> list[str]:
        """Why the mapping cannot reach into this event, if it cannot."""
        found = {}
        for path, steps in self._steps.items():
            if obstacle := self._shape.obstacle(steps, document):
                where, what = ".".join(map(str, obstacle[0])), obstacle[1]
                cure = "name an item, as in [0], or" if what == "a list" else "to read JSON there,"
                found[where] = (
                    f"the path {path} runs into {what} at {where}; {cure} use a transform"
                )
        return list(found.values())

    def _compile(self, attributes: Iterable[str]) -> None:
        self._paths = paths_of(self._mapping, attributes)
        in_body = (p for p in chain(*self._paths.values()) if not p.startswith(HEADER))
        self._steps = {path: parse_path(path) for path in in_body}
        # An arm that is null says that the person is not enrolled. One that is absent is a fault.
        arms = {self._steps[path]: "" for path in self._paths["arm"] if path in self._steps}
        self._shape = Shape(self._steps.values(), absent=arms)
        self._decode: Callable[[Any], Any] = msgspec.json.Decoder(self._shape.type).decode
        keys = None if self._transform else frozenset(str(s[0]) for s in self._steps.values())
        if self._registry_settings and keys not in self._registries:
            self._registries[keys] = _registry(self._registry_settings, keys)
        self._registry = self._registries.get(keys)

    def _all_decoded(self, values: list[Any]) -> list[Any] | None:
        try:
            if max(map(len, values)) <= MAX_RECORD_BYTES:
                return list(map(self._decode, values))
        except _UNREADABLE:
            pass
        return None

    def _decoded(self, bodies: list[Any], faults: Faults) -> list[Any]:
        try:
            if isinstance(bodies[0], dict):
                documents: list[Any] = msgspec.convert(bodies, list[self._shape.type])  # type: ignore[name-defined]
                return documents
            return list(map(self._decode, bodies))
        except _UNREADABLE:
            return each(self._decode_one, bodies, faults, None)

    def _decode_one(self, body: dict[str, Any] | bytes | str | None) -> Any:
        try:
            if isinstance(body, dict):
                return msgspec.convert(body, self._shape.type)
            if isinstance(body, bytes):
                return self._decode(body.removeprefix(BOM_UTF8))
            return self._decode(body) if body else None
        except RecursionError:
            raise BadRecord("too_deep", "the record is nested too deeply") from None
        except (msgspec.DecodeError, ValueError) as error:
            if isinstance(body, str):
                raise BadRecord("transform_failed", f"it must give objects: {error}") from None
            needs = "[schema_registry] for Avro or Protobuf, or a transform for text or a list"
            raise BadRecord("malformed", f"not a JSON object ({error}); it takes {needs}") from None

    @staticmethod
    def _transformed(transform: Transform, records: Parsed) -> Parsed:
        def as_bytes(body: dict[str, Any] | bytes | None) -> bytes | None:
            text = _to_json(body) if isinstance(body, dict) else body
            return text.removeprefix(BOM_UTF8) if text else None

        texts = list(map(as_bytes, records.documents))
        made: list[list[Any]] = [
            events or [None] for events in transform.events(texts, records.faults)
        ]
        spread = records.only([i for i, events in enumerate(made) for _ in events])
        return Parsed(list(chain(*made)), spread.records, spread.origins, spread.faults)

    def _columns(self, field: str, events: Parsed, *, lazily: bool) -> list[list[Any]]:
        """One for each of its paths; `lazily`, only until one has no gap."""
        paths, absent, columns = self._paths[field], "" if field == "arm" else None, []
        for path in paths:
            pairs = zip(events.documents, events.records, strict=True)
            if path.startswith(HEADER):
                column = [(d is not None and _header(path, r)) or absent for d, r in pairs]
            else:
                column = self._shape.follow(self._steps[path], events.documents)
            if _CLOUD_EVENT + path in paths:  # in binary mode the body is only the event's data
                binary = (_header(f"{_CLOUD_EVENT}type", record) for record in events.records)
                column = [absent if b else v for v, b in zip(column, binary, strict=True)]
            columns.append(column)
            if lazily and (len(paths) == 1 or not (None in column or "" in column)):
                break
        return columns


def each(read: Callable[[Any], Any], column: list[Any], faults: Faults, blank: Any) -> list[Any]:
    """Reads value by value, so that a bad one costs its neighbours nothing."""
    result = []
    for position, value in enumerate(column):
        try:
            result.append(read(value))
        except BadRecord as fault:
            faults.setdefault(position, fault.with_traceback(None))
            result.append(blank)
    return result


def _unframed(value: bytes | None) -> bytes | None:
    if value and len(value) > MAX_RECORD_BYTES:
        raise BadRecord("too_large", f"the record is over {MAX_RECORD_BYTES} bytes")
    return value[_FRAME_BYTES:] if value and value[0] == 0 and len(value) > _FRAME_BYTES else value


def _header(path: str, record: Record) -> str | None:
    value = dict(record.headers() or ()).get(path.removeprefix(HEADER))
    return None if value is None else str(value.decode(errors="replace"))


def _registry(settings: SchemaRegistry, keys: frozenset[str] | None) -> "Registry":
    try:
        from banditd.events.registry import Registry
    except ImportError:
        raise UserError("schema_registry: install banditd[avro] or banditd[protobuf]") from None
    return Registry(settings, keys)
