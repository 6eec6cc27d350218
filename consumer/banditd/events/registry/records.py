"""Finds the schema that each record names, and decodes those of one schema together."""

import time
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any
from uuid import UUID

from banditd.errors import BadRecord, Unavailable
from banditd.events.fields import Faults, Record
from banditd.events.registry.schemas import Schemas
from banditd_schemas.config import SchemaRegistry
from banditd_schemas.limits import MAX_RECORD_BYTES

_HEADER = "__value_schema_id"
# A frame is a zero and a schema's id, or a one and its GUID.
_FRAME_BYTES = {b"\0": 5, b"\1": 17}
_MAX_ID = 2**31 - 1
_ASK_AGAIN_S = 10

Decoder = Callable[[list[bytes]], Sequence[Any]]  # gives a BadRecord in place of a bad payload


class Registry:
    def __init__(self, settings: SchemaRegistry, keys: frozenset[str] | None = None) -> None:
        """Top-level fields that are not among `keys` may be left out."""
        self._schemas = Schemas(settings)
        self._keys = keys
        self._known: dict[tuple[str, bytes], Decoder] = {}
        self._look_up = lru_cache(1024)(self._fetch)

    def decode(
        self, records: Sequence[Record], faults: Faults
    ) -> list[dict[str, Any] | bytes | None]:
        """Per record a dict, or JSON or text without its frame. None is a tombstone or a fault."""
        results: list[Any] = [None] * len(records)
        groups: dict[tuple[str, bytes], list[int]] = defaultdict(list)
        for position, record in enumerate(records):
            if (value := record.value()) is None:
                continue
            if len(value) > MAX_RECORD_BYTES:
                too_large = BadRecord("too_large", f"the record is over {MAX_RECORD_BYTES} bytes")
                faults[position] = too_large
                continue
            if (headers := record.headers()) and (frame := dict(headers).get(_HEADER)):
                value = frame + value
                size = _FRAME_BYTES.get(frame[:1], 1)
            elif not (size := _FRAME_BYTES.get(value[:1], 0)):
                results[position] = value.removeprefix(BOM_UTF8)
                continue
            groups[record.topic(), value[:size]].append(position)
            results[position] = value[size:]

        for (topic, frame), positions in groups.items():
            decoded = self._decoder(topic, frame)([results[p] for p in positions])
            for position, result in zip(positions, decoded, strict=True):
                if type(result) is BadRecord:
                    faults[position], result = result, None
                results[position] = result
        return results

    def _decoder(self, topic: str, frame: bytes) -> Decoder:
        """By topic too, as an id means something else in each of the registry's contexts."""
        if (topic, frame) not in self._known:
            found = self._look_up(topic, frame, time.monotonic() // _ASK_AGAIN_S)
            if isinstance(found, BadRecord):
                return lambda payloads: [found] * len(payloads)
            self._known[topic, frame] = found
        return self._known[topic, frame]

    def _fetch(self, topic: str, frame: bytes, _period: float) -> Decoder | BadRecord:
        try:
            return self._build(topic, _schema_id(frame))
        except BadRecord as fault:
            return fault.with_traceback(None)

    def _build(self, topic: str, schema_id: int | UUID) -> Decoder:
        schema = self._schemas.get(schema_id, topic)
        try:
            if schema.format == "JSON":
                return list
            if schema.format == "AVRO":
                from banditd.events.registry.avro import Avro

                return Avro(schema, self._keys).decode
            if schema.format == "PROTOBUF":
                from banditd.events.registry.protobuf import Protobuf

                return Protobuf(schema, self._keys).decode
        except ImportError:
            extra = schema.format.lower()
            raise Unavailable(
                f"schema {schema_id} needs the {extra} extra: install banditd[{extra}]"
            ) from None
        raise BadRecord("unknown_schema", f"schema {schema_id} is not Avro, Protobuf or JSON")


def _schema_id(frame: bytes) -> int | UUID:
    if len(frame) == _FRAME_BYTES.get(frame[:1]):
        if frame[0]:
            return UUID(bytes=frame[1:])
        if (number := int.from_bytes(frame[1:])) <= _MAX_ID:
            return number
    raise BadRecord("malformed", "the schema id is damaged")
