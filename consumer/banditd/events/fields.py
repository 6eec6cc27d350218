"""Finds the mapped fields in a batch of records, a column at a time."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cache
from itertools import repeat
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from banditd.errors import BadRecord, UserError
from banditd_schemas.config import FIELDS, Config, Events, SchemaRegistry
from banditd_schemas.limits import MAX_RECORD_BYTES

if TYPE_CHECKING:
    from banditd.events.avro import Registry

HEADER = "header:"  # a path that starts so names a Kafka header
_FRAME_BYTES = 5  # Confluent's: a zero, then a schema id

Faults = dict[int, BadRecord]  # by position in the batch
Tree = dict[str, "Tree"]


class Record(Protocol):
    """The part of a Kafka message that is read here."""

    def value(self) -> Any: ...
    def headers(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...


def attribute_field(name: str) -> str:
    """It is also the attribute's path, unless the mapping gives another."""
    return f"attributes.{name}"


def paths_of(mapping: Events, attributes: Iterable[str] = ()) -> dict[str, list[str]]:
    given = {field: getattr(mapping, field) for field in FIELDS}
    for name in attributes:
        given[attribute_field(name)] = mapping.attributes.get(name, attribute_field(name))
    return {field: [p] if isinstance(p, str) else list(p) for field, p in given.items()}


class Fields:
    """Parses only the mapped paths, through a type that is built from the mapping."""

    def __init__(self, config: Config) -> None:
        self._mapping = config.events
        self._registry = _registry(config.schema_registry) if config.schema_registry else None
        self._compile(())

    def with_attributes(self, names: list[str]) -> "Fields":
        fields = copy(self)
        if names:
            fields._compile(names)
        return fields

    def _compile(self, attributes: Iterable[str]) -> None:
        self._paths = paths_of(self._mapping, attributes)
        tree: Tree = {}
        for paths in self._paths.values():
            for path in paths:
                branch = tree
                for key in path.split("."):
                    branch = branch.setdefault(key, {})
        self._shape = _shape(tree)
        self._decode: Callable[[Any], Any] = msgspec.json.Decoder(self._shape).decode

    def parse(self, values: list[bytes | None], faults: Faults) -> list[Any]:
        """One document per value. That of a tombstone or a fault is None."""
        try:
            if max(map(len, values)) <= MAX_RECORD_BYTES:  # type: ignore[arg-type]
                return list(map(self._decode, values))
        except (msgspec.DecodeError, ValueError, TypeError, RecursionError):
            pass
        return each(self._parse_one, values, faults, None)

    def column(self, field: str, documents: list[Any], records: Sequence[Record]) -> list[Any]:
        """Per record, the value at the first of the field's paths that has one."""
        first, *fallbacks = self._paths[field]
        column = _follow(first, documents, records)
        for path in fallbacks:
            if None in column or "" in column:
                pairs = zip(column, _follow(path, documents, records), strict=True)
                column = [
                    other if value is None or value == "" else value for value, other in pairs
                ]
        return column

    def id_columns(self, documents: list[Any], records: Sequence[Record]) -> list[list[Any]]:
        """From the strongest id to the weakest."""
        return [_follow(path, documents, records) for path in self._paths["unit_id"]]

    def _parse_one(self, value: bytes | None) -> Any:
        if value is None:
            return None
        if len(value) > MAX_RECORD_BYTES:
            raise BadRecord("too_large", f"the record is over {MAX_RECORD_BYTES} bytes")
        framed = value[:1] == b"\0" and len(value) > _FRAME_BYTES
        try:
            if framed:
                schema_id, value = int.from_bytes(value[1:_FRAME_BYTES]), value[_FRAME_BYTES:]
                if self._registry and self._registry.is_avro(schema_id):
                    return msgspec.convert(self._registry.decode(schema_id, value), self._shape)
            return self._decode(value.removeprefix(BOM_UTF8))
        except RecursionError:
            raise BadRecord("too_deep", "the record is nested too deeply") from None
        except (msgspec.DecodeError, ValueError) as error:
            hint = " (Avro needs [schema_registry])" if framed and not self._registry else ""
            raise BadRecord("malformed", f"not a JSON object{hint}: {error}") from None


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


def _registry(settings: SchemaRegistry) -> "Registry":
    try:
        from banditd.events.avro import Registry
    except ImportError:
        raise UserError("schema_registry: needs the avro extra: install banditd[avro]") from None
    return Registry(settings)


def _attribute(key: str) -> str:
    return "f" + key.encode().hex()  # any key, as a name that no other JSON type has


@cache
def _getter(keys: tuple[str, ...]) -> Callable[[list[Any]], list[Any]]:
    """Compiled, it is twice as fast as `attrgetter`. The names in it are letters and hex digits."""
    path = ".".join(map(_attribute, keys))
    getter: Callable[[list[Any]], list[Any]] = eval(f"lambda ds: [d.{path} for d in ds]")
    return getter


def _shape(tree: Tree) -> Any:
    """An object that is left out reads as an empty one, which keeps `_getter` from failing."""
    not_an_object = str | float | bool | list[Any] | None
    shapes = {key: _shape(branch) for key, branch in tree.items() if branch}
    return msgspec.defstruct(
        "Event",
        [
            (_attribute(key), shapes[key] | not_an_object, shapes[key]())
            if key in shapes
            else (_attribute(key), Any, None)
            for key in tree
        ],
        rename={_attribute(key): key for key in tree},
        frozen=True,
        gc=False,
    )


def _follow(path: str, documents: list[Any], records: Sequence[Record]) -> list[Any]:
    if path.startswith(HEADER):
        name = path.removeprefix(HEADER)
        found = (
            dict(r.headers() or ()).get(name) if d else None
            for d, r in zip(documents, records, strict=True)
        )
        return [None if value is None else value.decode(errors="replace") for value in found]
    keys = tuple(path.split("."))
    try:
        return _getter(keys)(documents)
    except AttributeError:  # some have a null or a text on the way
        for key in keys:
            documents = list(map(getattr, documents, repeat(_attribute(key)), repeat(None)))
        return documents
