"""Which saved evidence each ledger includes. Redis loses a receipt when it loses the counts."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from banditd.experiments.entry import Entry
from banditd.store import scripts
from banditd.store.connection import Store, script
from banditd.store.ledger import ledger_key


class Receipt(Struct, frozen=True, array_like=True):
    number: int  # the experiment's
    serial: int = 0  # of the evidence; 0 for none
    read_to_ms: int = 0  # how far Kafka had been counted by then
    in_doubt: bool = False  # the ledger may lack saved evidence, so nothing is decided from it
    carried: int | None = None  # the trials that evidence added, if it was ever used


class Swap(NamedTuple):
    entry: Entry
    seen: Receipt | None
    new: Receipt
    rows: bytes = b""  # for the ledger


_encode, _decode = msgspec.json.encode, msgspec.json.Decoder(Receipt).decode


def read_receipts(store: Store) -> dict[str, Receipt]:
    replies = store.run([("HGETALL", store.key(shard, "receipts")) for shard in store.shards])
    return {name.decode(): _decode(each) for reply in replies for name, each in reply.items()}


def current_receipts(entries: list[Entry], stored: dict[str, Receipt]) -> dict[str, Receipt]:
    """For every entry. One that is left from before a recount or a deletion does not count."""
    return {
        e.name: found
        if (found := stored.get(e.name)) and found.number == e.number
        else Receipt(e.number)
        for e in entries
    }


def drop_receipts(store: Store, entries: list[Entry]) -> None:
    store.run([("HDEL", store.key(store.shard_of(e), "receipts"), e.name) for e in entries])


def swap_receipts(store: Store, swaps: list[Swap]) -> list[Swap]:
    """Makes each swap whose receipt is still the one that was seen, and returns those."""
    commands = [
        script(
            scripts.RECEIPT,
            [store.key(store.shard_of(entry), "receipts"), ledger_key(store, entry)],
            entry.name,
            _encode(seen) if seen else b"",
            _encode(new),
            rows,
        )
        for entry, seen, new, rows in swaps
    ]
    return [swap for swap, made in zip(swaps, store.run(commands), strict=True) if made]
