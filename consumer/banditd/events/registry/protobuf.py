"""Decodes the Protobuf payloads of one schema. Each begins with the indexes of its message type."""

import binascii
import io
from base64 import b64decode
from collections.abc import Callable
from typing import Any

from confluent_kafka.schema_registry.common.protobuf import _init_pool
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import SerializationError
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from banditd.errors import BadRecord, Unavailable
from banditd.events.registry.messages import message_reader
from banditd.events.registry.schemas import Schema

_ANY_FRAME = bytes(5)  # Confluent's reader of indexes wants a frame before them
_MAX_INDEX_BYTES = 256


class Protobuf:
    def __init__(self, schema: Schema, keys: frozenset[str] | None) -> None:
        self._keys = keys
        self._fault = BadRecord("malformed", f"not a Protobuf message of schema {schema.id}")
        self._readers: dict[bytes, Callable[[bytes], Any]] = {}  # by the bytes of the indexes
        self._pool = DescriptorPool()
        _init_pool(self._pool)  # the imports that producers do not register
        try:
            for name, text in schema.references.items():
                if not self._has(name):
                    self._add(name, text)
            self._file = self._add("banditd/root.proto", schema.text)
        except binascii.Error:
            raise Unavailable(
                f"the schema registry gives schema {schema.id} only as text: "
                "Protobuf needs one that supports format=serialized"
            ) from None
        except (DecodeError, TypeError, ValueError) as error:
            detail = f"schema {schema.id} is not a valid Protobuf descriptor: {error}"
            raise BadRecord("unknown_schema", detail) from None

    def decode(self, payloads: list[bytes]) -> list[Any]:
        return list(map(self._decode_one, payloads))

    def _decode_one(self, payload: bytes) -> Any:
        try:
            # Right unless a file has over 64 types. Then it finds no reader, and they are parsed.
            indexes = payload[: 1 + payload[0] // 2]
            if indexes not in self._readers:
                indexes = self._learn(payload)
            return self._readers[indexes](payload[len(indexes) :])
        except RecursionError:
            return BadRecord("too_deep", "the record is nested too deeply")
        except (DecodeError, SerializationError, EOFError, IndexError, ValueError, ArithmeticError):
            return self._fault

    def _learn(self, payload: bytes) -> bytes:
        found = SchemaId("PROTOBUF")
        end = found.from_bytes(io.BytesIO(_ANY_FRAME + payload[:_MAX_INDEX_BYTES])).tell()
        indexes = payload[: end - len(_ANY_FRAME)]
        if indexes not in self._readers:
            self._readers[indexes] = self._reader(found.message_indexes or [0])
        return indexes

    def _reader(self, indexes: list[int]) -> Callable[[bytes], Any]:
        names, types = [self._file.package], self._file.message_type
        for index in indexes:
            if index < 0:
                raise IndexError
            names.append(types[index].name)
            types = types[index].nested_type
        descriptor = self._pool.FindMessageTypeByName(".".join(filter(None, names)))
        parse, read = GetMessageClass(descriptor).FromString, message_reader(descriptor, self._keys)
        named = {"type": descriptor.name}
        return lambda body: named | read(parse(body))

    def _add(self, name: str, text: str) -> Any:
        file = FileDescriptorProto.FromString(b64decode(text.encode(), validate=True))
        file.name = name
        self._pool.Add(file)
        return file

    def _has(self, name: str) -> bool:
        try:
            return bool(self._pool.FindFileByName(name))
        except KeyError:
            return False
