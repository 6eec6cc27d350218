"""Decodes the Avro payloads of one schema in a single call, as the items of one array."""

import io
import json
import secrets
from decimal import Decimal
from typing import Any

import fastavro

from banditd.errors import BadRecord
from banditd.events.registry.schemas import Schema

# It follows each payload, so that a damaged one cannot run into the next unnoticed.
_END = secrets.token_bytes(8)
_END_FIELD = b"\x10" + _END  # as Avro's bytes: their number, doubled, comes first
_DEBEZIUM_DECIMAL = "io.debezium.data.VariableScaleDecimal"

Fields = list[dict[str, Any]]


def _debezium_decimal(parts: dict[str, Any], *_: Any) -> Decimal:
    return Decimal(f"{int.from_bytes(parts['value'], signed=True)}e{-parts['scale']}")


fastavro.read.LOGICAL_READERS[f"record-{_DEBEZIUM_DECIMAL}"] = _debezium_decimal


class Avro:
    def __init__(self, schema: Schema, keys: frozenset[str] | None) -> None:
        self._fault = BadRecord("malformed", f"not an Avro record of schema {schema.id}")
        try:
            self._compile(schema, keys)
        except Exception:  # a bad schema raises whatever it happens to trip
            raise BadRecord("unknown_schema", f"schema {schema.id} is not valid Avro") from None

    def _compile(self, schema: Schema, keys: frozenset[str] | None) -> None:
        named: dict[str, Any] = {}
        *_, root = (_parse(text, named) for text in (*schema.references.values(), schema.text))
        is_union = isinstance(root, list)
        self._names: dict[str, str | None] = {}  # of each branch's record, by its last field
        written, kept = [], []
        for number, branch in enumerate(root if is_union else [root]):
            name, fields = _record(branch, named)
            end = {"name": f"end {number}", "type": "bytes"}
            self._names[end["name"]] = name
            written.append([*fields, end])
            kept.append([*(f for f in fields if not name or not keys or f["name"] in keys), end])
        self._written = _batch(written, is_union, named)
        # Skipping a field saves half of its cost, but a reader's schema slows the others.
        skips_most = 2 * sum(map(len, kept)) < sum(map(len, written))
        self._kept = _batch(kept, is_union, named) if skips_most else None

    def decode(self, payloads: list[bytes]) -> list[Any]:
        if (documents := self._read(payloads)) is not None:
            return documents
        if len(payloads) == 1:
            return [self._fault]
        half = len(payloads) // 2
        return self.decode(payloads[:half]) + self.decode(payloads[half:])

    def _read(self, payloads: list[bytes]) -> list[Any] | None:
        """None if any of them is damaged."""
        stream = io.BytesIO()
        fastavro.schemaless_writer(stream, "long", len(payloads))
        stream.write(_END_FIELD.join([*payloads, b"\0"]))  # the zero ends the array
        stream.seek(0)
        try:
            batch: Any = fastavro.schemaless_reader(stream, self._written, self._kept)
        except Exception:  # damaged bytes raise whatever they happen to trip
            return None
        documents: list[Any] = batch["items"]
        for position, document in enumerate(documents):
            last_field, end = document.popitem()
            if end != _END:
                return None
            if name := self._names[last_field]:
                document.setdefault("type", name)
            else:
                bare = document["bare"]
                documents[position] = bare.encode() if type(bare) is str else self._fault
        return documents


def _parse(text: str, named: dict[str, Any]) -> Any:
    """Adds the schema's named types to `named`, and refers to them."""
    array = {"type": "array", "items": _simplified(json.loads(text))}
    return _by_name(fastavro.parse_schema(array, named))["items"]


def _record(branch: Any, named: dict[str, Any]) -> tuple[str | None, Fields]:
    """Its name and fields. A value that is no record has the bytes of a record of one field."""
    if isinstance(branch, str) and (fields := named.get(branch, {}).get("fields")) is not None:
        name = branch.rpartition(".")[2]
        return name, [{"name": f["name"], "type": _by_name(f["type"])} for f in fields]
    return None, [{"name": "bare", "type": branch}]


def _batch(branches: list[Fields], is_union: bool, named: dict[str, Any]) -> Any:
    items = [
        {"type": "record", "name": f"banditd_item_{number}", "fields": fields}
        for number, fields in enumerate(branches)
    ]
    field = {"name": "items", "type": {"type": "array", "items": items if is_union else items[0]}}
    batch = {"type": "record", "name": "banditd_batch", "fields": [field]}
    return fastavro.parse_schema(batch, dict(named))


def _by_name(schema: Any) -> Any:
    """With names in place of definitions, so that a field's type stands without its neighbours."""
    if isinstance(schema, list):
        return list(map(_by_name, schema))
    if not isinstance(schema, dict):
        return schema
    if schema["type"] in ("record", "error", "enum", "fixed"):
        return schema["name"]
    return schema | {key: _by_name(schema[key]) for key in schema.keys() & {"items", "values"}}


def _simplified(schema: Any) -> Any:
    """The same bytes, read as banditd wants them."""
    if isinstance(schema, list):
        return list(map(_simplified, schema))
    if not isinstance(schema, dict):
        return schema
    # Reading needs no defaults, and the registry takes some that fastavro refuses.
    schema = {key: value for key, value in schema.items() if key != "default"}
    # An epoch is far quicker than a datetime, and a UUID must stay the id that it is in JSON.
    # Where there is a name, this is a field or a fixed, and more than its type is needed.
    logical = schema.get("logicalType", "")
    if ("timestamp-" in logical or logical == "uuid") and "name" not in schema:
        return schema["type"]
    if schema.get("connect.name") == _DEBEZIUM_DECIMAL:
        schema["logicalType"] = _DEBEZIUM_DECIMAL
    inner = schema.keys() & {"type", "fields", "items", "values"}
    return schema | {key: _simplified(schema[key]) for key in inner}
