"""What stays of an experiment that is over: its result, and its entry once that has lapsed."""

import zlib
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from banditd.experiments.entry import Entry
from banditd.experiments.stored import decode_entry
from banditd.store.connection import Store
from banditd_schemas.status import ExperimentStatus

_FIELDS_PER_CALL = 500


class Result(Struct, frozen=True):
    archived_ms: int  # tells it from the result of an earlier experiment of that name
    status: ExperimentStatus
    ledger: bytes  # with few periods and no segments
    calendar: bytes

    def encode(self) -> bytes:
        return zlib.compress(msgspec.msgpack.encode(self))

    @classmethod
    def decode(cls, stored: bytes) -> "Result":
        return msgspec.msgpack.decode(zlib.decompress(stored), type=cls)


def read_results(store: Store, names: Iterable[str]) -> dict[str, bytes]:
    return _read(store, "results", list(names))


def read_result(store: Store, entry: Entry) -> Result | None:
    stored = read_results(store, [entry.name]).get(entry.name)
    result = Result.decode(stored) if stored else None
    return result if result and result.archived_ms == entry.archived_ms else None


def write_results(store: Store, results: dict[str, bytes]) -> None:
    store.run([("HSET", store.key(0, "results"), *each) for each in results.items()])


def drop_result(store: Store, name: str) -> None:
    store.one("HDEL", store.key(0, "results"), name)


def read_lapsed(store: Store, names: Iterable[str]) -> dict[str, Entry]:
    return {name: decode_entry(each) for name, each in _read(store, "lapsed", list(names)).items()}


def write_lapsed(store: Store, entries: list[Entry]) -> None:
    store.run([("HSET", store.key(0, "lapsed"), e.name, msgspec.json.encode(e)) for e in entries])


def _read(store: Store, key: str, names: list[str]) -> dict[str, bytes]:
    parts = (names[at : at + _FIELDS_PER_CALL] for at in range(0, len(names), _FIELDS_PER_CALL))
    replies = store.run([("HMGET", store.key(0, key), *part) for part in parts])
    values = (value for reply in replies for value in reply)
    return {name: value for name, value in zip(names, values, strict=True) if value}
