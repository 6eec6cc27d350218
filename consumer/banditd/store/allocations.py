"""The allocations that edges read from Redis, and the lease on writing them."""

from enum import IntEnum

from banditd.store import scripts
from banditd.store.connection import Store, script

LEASE_MS = 3000


class Lease(IntEnum):
    ELSEWHERE = 0
    RENEWED = 1
    TAKEN = 2


def read_allocations(store: Store, names: list[str]) -> dict[str, bytes]:
    documents = store.run([("GET", store.allocation_key(name)) for name in names])
    return {name: document for name, document in zip(names, documents, strict=True) if document}


def swap_allocations(store: Store, seen: dict[str, bytes], new: dict[str, bytes]) -> list[str]:
    """Writes each new document whose key still holds what was seen, and names those written."""
    commands = [
        script(scripts.PUBLISH, [store.allocation_key(name)], seen.get(name, b""), document)
        for name, document in new.items()
    ]
    return [name for name, swapped in zip(new, store.run(commands), strict=True) if swapped]


def take_lease(store: Store, holder: str, lease_ms: int) -> Lease:
    return Lease(store.one(*script(scripts.LEASE, [store.key(0, "lease")], holder, lease_ms, 1)))


def renew_lease(store: Store, holder: str, lease_ms: int) -> bool:
    return bool(store.one(*script(scripts.LEASE, [store.key(0, "lease")], holder, lease_ms, 0)))


def end_lease(store: Store) -> None:
    store.one("DEL", store.key(0, "lease"))
