"""Finds the mapped fields in a batch of records, a column at a time."""

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, Protocol

import msgspec

from banditd.errors import BadRecord
from banditd_schemas.config import Events
from banditd_schemas.limits import MAX_RECORD_BYTES

FIELDS = ("type", "experiment", "arm", "unit_id", "timestamp", "value")

Faults = dict[int, BadRecord]  # by position in the batch
Tree = dict[str, "Tree"]


class Record(Protocol):
    """The part of a Kafka message that is read here."""

    def value(self) -> Any: ...
    def headers(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...


class Fields:
    """Parses only the mapped paths, through a type that is built from the mapping."""

    def __init__(self, mapping: Events) -> None:
        given = {field: getattr(mapping, field) for field in FIELDS}
        self._paths = {field: [p] if isinstance(p, str) else list(p) for field, p in given.items()}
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

    def _parse_one(self, value: bytes | None) -> Any:
        if value is None:
            return None
        if len(value) > MAX_RECORD_BYTES:
            raise BadRecord("too_large", f"the record is over {MAX_RECORD_BYTES} bytes")
        try:
            return self._decode(value)
        except RecursionError:
            raise BadRecord("too_deep", "the record is nested too deeply") from None
        except (msgspec.DecodeError, ValueError) as error:
            raise BadRecord("malformed", f"not a JSON object: {error}") from None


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


def _attribute(key: str) -> str:
    return "f" + key.encode().hex()  # any key, as a name that no other JSON type has


def _shape(tree: Tree) -> Any:
    not_an_object = str | float | bool | list[Any] | None
    return msgspec.defstruct(
        "Event",
        [
            (_attribute(k), _shape(sub) | not_an_object if sub else Any, None)
            for k, sub in tree.items()
        ],
        rename={_attribute(key): key for key in tree},
        gc=False,
    )


def _follow(path: str, documents: list[Any], records: Sequence[Record]) -> list[Any]:
    for key in path.split("."):
        documents = list(map(getattr, documents, repeat(_attribute(key)), repeat(None)))
    return documents
