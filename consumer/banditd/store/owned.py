"""The writes of a shard's owner. Each renews a token, which fences out every other owner.

A Redis that has gone back in time holds an older token, so it is noticed in the same way.
"""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from banditd.counting.counts import Tally
from banditd.counting.rows import Rows
from banditd.errors import Superseded
from banditd.store import ledger, scripts
from banditd.store.connection import Command, Store, script
from banditd.store.log import Tail
from banditd.store.packing import pack, unpack
from banditd.store.progress import Progress, Slice, Snapshot, decode_progress

Write = tuple[Any, ...]  # a command, a key, and arguments
Check = tuple[str, str | int, str | int]  # a hash, a field, and how it must begin

_ENTRIES_PER_TRIM = 100


class Deposed(Exception):
    """What this owner has in memory may not be what Redis has: it must load the shard again."""


class OwnedShard:
    def __init__(self, store: Store, shard: int, counting_revision: int) -> None:
        """Claims the shard."""
        self._store, self._shard = store, shard
        self._state = self._key("state")
        token, *stored = store.one("HMGET", self._state, "token", "progress", "snapshot")
        self._token: bytes = token or b""
        self.progress, self.snapshot = decode_progress(*stored)
        self._unconfirmed: tuple[Command, bytes, Callable[[], None]] | None = None
        self.commit([], checks=[(self._state, "counting_revision", counting_revision)])

    def read_slice(self, name: str) -> Rows:
        if not (packed := self._store.one("HGET", self._key("slices"), name)):
            raise Deposed
        return unpack([packed])

    def count(self, tail: Tail, tally: Tally, progress: Progress, then: Callable[[], None]) -> None:
        """Adds the tally of these log entries, if they and the catalog are still Redis's."""
        checks: list[Check] = [(self._state, "counting_revision", tail.counting_revision)]
        if tail.entries:
            checks.append((self._key("log"), progress.joined, tail.last_tag))
        counters = dict(tally.outcomes)
        counters["unjoined_bytes"] = -tail.nbytes
        writes: list[Write] = [
            *(("HINCRBY", self._state, name, n) for name, n in counters.items() if n),
            *(("HINCRBY", self._key("waiting"), day, n) for day, n in tally.waiting.items() if n),
            *ledger.additions(self._store, self._shard, tally.counts),
        ]
        self.commit(writes, progress, checks=checks, then=then)

    def store_slice(self, rows: Rows, last_id: int, replaced: list[str]) -> None:
        name, slices = secrets.token_hex(4), self.snapshot.slices
        writes: list[Write] = [("HDEL", self._key("slices"), old) for old in replaced]
        slices = {old: each for old, each in slices.items() if old not in replaced}
        if len(rows):
            writes.append(("HSET", self._key("slices"), name, pack(rows)))
            slices[name] = Slice(last_id, len(rows))
        self.commit(writes, snapshot=msgspec.structs.replace(self.snapshot, slices=slices))

    def trim_log(self, last: int) -> None:
        """Drops some of the entries up to `last`."""
        positions = range(self.snapshot.trimmed + 1, last + 1)[:_ENTRIES_PER_TRIM]
        snapshot = msgspec.structs.replace(self.snapshot, trimmed=positions[-1])
        self.commit([("HDEL", self._key("log"), *positions)], snapshot=snapshot)

    def commit(
        self,
        writes: Sequence[Write],
        progress: Progress | None = None,
        snapshot: Snapshot | None = None,
        checks: Sequence[Check] = (),
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """If Redis does not answer, `confirm` must succeed before anything else is done."""
        documents = (("progress", progress), ("snapshot", snapshot))
        writes = [
            *writes,
            *(("HSET", self._state, name, msgspec.json.encode(d)) for name, d in documents if d),
        ]
        token = secrets.token_hex(8).encode()

        def committed() -> None:
            self.progress, self.snapshot = progress or self.progress, snapshot or self.snapshot
            then()

        self._unconfirmed = self._command(checks, writes, token), token, committed
        self.confirm()

    def confirm(self) -> None:
        if not self._unconfirmed:
            return
        command, token, committed = self._unconfirmed
        stored, self._unconfirmed = self._store.one(*command), None
        if stored == self._token:
            raise Superseded("Redis has another log or other experiments than expected")
        if stored != token:
            raise Deposed
        self._token = token
        committed()

    def _command(self, checks: Sequence[Check], writes: Sequence[Write], token: bytes) -> Command:
        """Packed into few arguments, as the client takes a microsecond over each."""
        keys = dict.fromkeys([self._state, *(c[0] for c in checks), *(w[1] for w in writes)])
        places = {key: place for place, key in enumerate(keys, 1)}
        header = (
            self._token.decode(),
            token.decode(),
            [(places[key], str(name), str(expected)) for key, name, expected in checks],
            [
                (command, places[key], *[isinstance(each, bytes) or str(each) for each in rest])
                for command, key, *rest in writes
            ],
        )
        binary = [each for write in writes for each in write if isinstance(each, bytes)]
        return script(scripts.COMMIT, list(keys), msgspec.msgpack.encode(header), *binary)

    def _key(self, name: str) -> str:
        return self._store.key(self._shard, name)
