"""Reads TOML files into typed settings, with errors that name the key and what is allowed."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from banditd.errors import UserError
from banditd_schemas.config import Config
from banditd_schemas.limits import MAX_FILE_BYTES

T = TypeVar("T")

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
# tomllib's time and memory grow as the square of a key's depth.
_DEEP_KEY = re.compile(r"^[\[\t ]*+(?:[\w\"' -]++\.){32}", re.MULTILINE)


class Fault(UserError):
    """Something wrong with one key."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}" if key else problem)
        self.key = key


def load_config(path: Path) -> Config:
    document = read_toml(path)
    for section in document.keys() - {"experiments", "events"}:
        document[section] = _expand(document[section], section)
    for table in (document.get("kafka"), document.get("schema_registry")):
        if isinstance(table, dict) and isinstance(table.get("client"), dict):
            table["client"] = _flatten(table["client"])
    return validate(document, Config, str(path))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        if _DEEP_KEY.search(text):
            raise UserError(f"{path} has a key that is too deep: it has over 32 parts")
        return tomllib.loads(text)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None


def validate(document: dict[str, Any], kind: type[T], source: str) -> T:
    try:
        return convert(document, kind)
    except Fault as fault:
        raise UserError(f"{source}: {fault}") from None


def convert(document: dict[str, Any], kind: type[T]) -> T:
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _find_fault(document, inspect.type_info(kind), "") or Fault("", str(error)) from None


def _find_fault(table: Any, info: inspect.Type, prefix: str) -> Fault | None:
    """The first thing wrong below `table`. Values are never quoted, as some are secrets."""
    while isinstance(info, inspect.Metadata | inspect.UnionType):
        info = info.type if isinstance(info, inspect.Metadata) else info.types[0]
    if not isinstance(table, dict):
        return None
    if isinstance(info, inspect.DictType):
        faults = (_find_fault(v, info.value_type, f"{prefix}{k}.") for k, v in table.items())
        return next(filter(None, faults), None)
    if not isinstance(info, inspect.StructType):
        return None
    types = {field.name: field.type for field in msgspec.structs.fields(info.cls)}
    for key in sorted(table.keys() - types.keys()):
        return Fault(prefix + key, f"unknown key; allowed: {', '.join(types)}")
    for field in info.fields:
        if field.name in table:
            try:
                msgspec.convert(table[field.name], types[field.name], strict=False)
            except msgspec.ValidationError:
                deeper = _find_fault(table[field.name], field.type, f"{prefix}{field.name}.")
                return deeper or Fault(prefix + field.name, f"must be {_allowed(field.type)}")
        elif field.required:
            return Fault(prefix + field.name, f"is missing; it must be {_allowed(field.type)}")
    try:
        msgspec.convert(table, info.cls, strict=False)
    except msgspec.ValidationError as error:
        key, named, problem = str(error).partition(": ")  # as each `__post_init__` words it
        return Fault(prefix + key, problem) if named else Fault(prefix.rstrip("."), str(error))
    return None


def _allowed(info: inspect.Type) -> str:
    if isinstance(info, inspect.UnionType):  # an optional field
        return _allowed(info.types[0])
    if isinstance(info, inspect.Metadata) and info.extra_json_schema:
        return str(info.extra_json_schema["description"])
    return "a table"


def _expand(value: Any, key: str) -> Any:
    """Fills in `${NAME}` and `${NAME:-default}` from the environment."""

    def look_up(match: re.Match[str]) -> str:
        found = os.environ.get(match[1], match[2])
        if found is None:
            raise UserError(f"{key}: the environment variable {match[1]} is not set")
        return found

    if isinstance(value, dict):
        return {name: _expand(inner, f"{key}.{name}") for name, inner in value.items()}
    if isinstance(value, list):
        return [_expand(inner, key) for inner in value]
    return _VARIABLE.sub(look_up, value) if isinstance(value, str) else value


def _flatten(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML reads an unquoted `sasl.username` as a nested table; clients want it whole."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_table = isinstance(value, dict)
        flat |= _flatten(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat
