"""Turns Protobuf messages into dicts.

Protobuf's own `MessageToDict` is slow, writes 64-bit integers as text and cannot skip fields.
"""

from collections.abc import Callable
from decimal import Decimal
from functools import cache
from operator import attrgetter, methodcaller
from typing import Any

from google.protobuf.json_format import MessageToDict

Read = Callable[[Any], Any]

_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WELL_KNOWN: dict[str, Read] = {
    **{f"google.protobuf.{name}Value": attrgetter("value") for name in _WRAPPED},
    **{f"google.protobuf.{name}": MessageToDict for name in ("Struct", "Value", "ListValue")},
    "google.protobuf.Timestamp": lambda time: time.seconds * 1_000_000 + time.nanos // 1000,
    "google.type.Money": lambda money: {
        "currency_code": money.currency_code,
        "units": money.units,
        "nanos": money.nanos,
        "amount": money.units + Decimal(money.nanos).scaleb(-9),
    },
    "confluent.type.Decimal": lambda number: Decimal(
        f"{int.from_bytes(number.value, signed=True)}e{-number.scale}"
    ),
}


@cache
def message_reader(descriptor: Any, keys: frozenset[str] | None = None) -> Read:
    """A field that cannot tell zero from unset is zero. One that can is None when unset."""
    if descriptor.full_name == "google.protobuf.Struct":
        return _WELL_KNOWN[descriptor.full_name]
    readers = {field.name: _field_reader(field) for field in descriptor.fields}
    for oneof in descriptor.oneofs:
        if not oneof.name.startswith("_"):  # as protoc names the one around an optional field
            readers[oneof.name] = methodcaller("WhichOneof", oneof.name)
    wanted = [(name, read) for name, read in readers.items() if keys is None or name in keys]
    return lambda message: {name: read(message) for name, read in wanted}


def _field_reader(field: Any) -> Read:
    name = field.name
    get = attrgetter(name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = _converter(field.message_type.fields_by_name["value"]) or _same
        return lambda message: {str(key): entry(value) for key, value in get(message).items()}
    special = _converter(field)
    convert = special or _same
    if field.is_repeated:
        return lambda message: list(map(convert, get(message)))
    if field.has_presence:
        return lambda message: convert(get(message)) if message.HasField(name) else None
    return (lambda message: convert(get(message))) if special else get


def _converter(field: Any) -> Read | None:
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    if nested := field.message_type:
        # Looked up late, as a message may contain its own type.
        return _WELL_KNOWN.get(nested.full_name) or (lambda value: message_reader(nested)(value))
    return None


def _same(value: Any) -> Any:
    return value
