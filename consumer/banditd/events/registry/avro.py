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
_END_TYPE = {"type": "fixed", "name": "banditd.End", "size": len(_END)}
_DEBEZIUM_DECIMAL = "io.debezium.data.VariableScaleDecimal"


def _debezium_decimal(parts: dict[str, Any], *_: Any) -> Decimal:
    return Decimal(f"{int.from_bytes(parts['value'], signed=True)}e{-parts['scale']}")


fastavro.read.LOGICAL_READERS[f"record-{_DEBEZIUM_DECIMAL}"] = _debezium_decimal


class Avro:
    def __init__(self, schema: Schema, keys: frozenset[str] | None) -> None:
        self._fault = BadRecord("malformed", f"not an Avro record of schema {schema.id}")
        try:
            named: dict[str, Any] = {}
            for text in schema.references.values():
                fastavro.parse_schema(_simplified(json.loads(text)), named)
            root = _simplified(json.loads(schema.text))
            self._is_union = isinstance(root, list)
            branches = root if self._is_union else [root]
            items = [_item(i, branch) for i, branch in enumerate(branches)]
            fastavro.parse_schema(_END_TYPE, named)
            array = {"type": "array", "items": items if self._is_union else items[0]}
            batch = {"type": "record", "name": "banditd.Batch"}
            self._batch = fastavro.parse_schema(
                batch | {"fields": [{"name": "items", "type": array}]}, named
            )
        except Exception:  # a bad schema raises whatever it happens to trip
            raise BadRecord("unknown_schema", f"schema {schema.id} is not valid Avro") from None

    def decode(self, payloads: list[bytes]) -> list[Any]:
        if (items := self._read(payloads)) is not None:
            return [self._document(item) for item in items]
        if len(payloads) == 1:
            return [self._fault]
        half = len(payloads) // 2
        return self.decode(payloads[:half]) + self.decode(payloads[half:])

    def _read(self, payloads: list[bytes]) -> list[dict[str, Any]] | None:
        """None if any of them is damaged."""
        stream = io.BytesIO()
        fastavro.schemaless_writer(stream, "long", len(payloads))
        stream.write(_END.join([*payloads, b"\0"]))  # the zero ends the array
        stream.seek(0)
        try:
            batch: Any = fastavro.schemaless_reader(stream, self._batch, None)
        except Exception:  # damaged bytes raise whatever they happen to trip
            return None
        items: list[dict[str, Any]] = batch["items"]
        return items if [item.pop("") for item in items] == [_END] * len(payloads) else None

    def _document(self, item: dict[str, Any]) -> Any:
        name, document = item.popitem()
        if type(document) is dict:
            document.setdefault("type", name)
            return document
        return document.encode() if type(document) is str else self._fault


def _item(number: int, branch: Any) -> dict[str, Any]:
    """A record adds no bytes of its own, and its first field tells which branch was written."""
    name = branch if isinstance(branch, str) else branch.get("name", branch["type"])
    fields = [
        {"name": name.rpartition(".")[2], "type": branch},
        {"name": "", "type": _END_TYPE["name"]},
    ]
    return {"type": "record", "name": f"banditd_item_{number}", "fields": fields}


def _simplified(schema: Any) -> Any:
    """The same bytes, read as banditd wants them."""
    if isinstance(schema, list):
        return list(map(_simplified, schema))
    if not isinstance(schema, dict):
        return schema
    # Reading needs no defaults, and the registry takes some that fastavro refuses.
    schema = {key: value for key, value in schema.items() if key != "default"}
    if "timestamp-" in schema.get("logicalType", ""):
        return schema["type"]  # an epoch is far quicker than a datetime, here and later
    if schema.get("connect.name") == _DEBEZIUM_DECIMAL:
        schema["logicalType"] = _DEBEZIUM_DECIMAL
    inner = schema.keys() & {"type", "fields", "items", "values"}
    return schema | {key: _simplified(schema[key]) for key in inner}
