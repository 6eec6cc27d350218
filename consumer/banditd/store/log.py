"""A shard's log: any replica appends rows to it, and the shard's owner reads them."""

import secrets
import struct
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from banditd.clock import latest_credible_ms
from banditd.counting.rows import Rows
from banditd.errors import Superseded, Unavailable
from banditd.store import scripts
from banditd.store.checkpoints import Checkpoint, Coverage
from banditd.store.connection import Command, Store, script
from banditd.store.packing import pack, unpack

# An entry is a random tag, the packed rows, when they reached Kafka, and the shard's watermark.
# After a failover, only the tag tells it from another entry at the same position.
_TAG_BYTES = 32
_TIMES = struct.Struct("<dd")
_MOST_UNJOINED_BYTES = 32 << 20  # a second or two of the join's work
_BYTES_PER_READ = 1 << 20  # holds Redis for a millisecond or two
_BEHIND_BYTES = _BYTES_PER_READ * 3 // 2  # enough that the join does not rest between reads
_KEYS = ("state", "log", "clocks", "offsets", "history")


@dataclass
class Append:
    """One call to one shard. It does nothing unless every expected value is the stored one."""

    shard: int
    rows: Rows = field(default_factory=Rows)
    checkpoints: dict[str, tuple[Checkpoint | None, Checkpoint]] = field(default_factory=dict)
    coverage: dict[str, tuple[Coverage, Coverage]] = field(default_factory=dict)
    clocks: dict[str, int] = field(default_factory=dict)
    event_ms: int = 0  # the newest record's time that is believed
    arrived_ms: int = 0  # when the rows reached Kafka, going by their records' stamps
    outcomes: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Tail:
    """Some entries, and where the shard stood when they were read."""

    rows: Rows
    entries: int
    nbytes: int
    last_tag: str
    counting_revision: int
    head: int
    arrived_ms: int  # the rows came no earlier than this
    watermark_ms: int  # with these rows, every partition and the records' own time have reached it
    clocks: dict[str, int]
    coverage: dict[str, Coverage]


def append(store: Store, counting_revision: int, appends: list[Append]) -> None:
    replies = store.run([_command(store, counting_revision, each) for each in appends])
    if 0 in replies:
        raise Superseded("Redis has other checkpoints or experiments than expected")
    if -1 in replies:
        raise Unavailable("the replica that joins events has not kept up with those that read them")


def read_log(store: Store, shard: int, after: int, last: int | None = None) -> Tail:
    keys = [store.key(shard, name) for name in ("state", "log", "clocks", "history")]
    arguments = after, "" if last is None else last, _BYTES_PER_READ
    state, entries, clocks, coverage = store.one(*script(scripts.READ_LOG, keys, *arguments))
    revision, head, event_ms = (int(each or 0) for each in state)
    clocks = {partition: int(float(clock)) for partition, clock in _by_partition(clocks).items()}
    times_ms = [_TIMES.unpack(entry[-_TIMES.size :]) for entry in entries]
    level = after + len(entries) >= head or not entries
    return Tail(
        unpack(memoryview(entry)[_TAG_BYTES : -_TIMES.size] for entry in entries),
        len(entries),
        sum(map(len, entries)),
        entries[-1][:_TAG_BYTES].decode() if entries else "",
        revision,
        head,
        int(min(map(max, times_ms), default=0)),
        min([event_ms, *clocks.values()]) if level else int(times_ms[-1][1]),
        clocks,
        {partition: Coverage.decode(each) for partition, each in _by_partition(coverage).items()},
    )


def is_join_behind(store: Store) -> bool:
    """Whether a new entry would have to wait for more than the next two reads of its log."""
    waiting = store.run([("HGET", store.key(s, "state"), "unjoined_bytes") for s in store.shards])
    return any(int(each or 0) > _BEHIND_BYTES for each in waiting)


def read_heads(store: Store) -> list[int]:
    """The position of each shard's last entry."""
    heads = store.run([("HGET", store.key(shard, "state"), "head") for shard in store.shards])
    return [int(head or 0) for head in heads]


def _command(store: Store, counting_revision: int, call: Append) -> Command:
    moves = [
        (_KEYS.index(key) + 1, partition, old.encode() if old else "", new.encode())
        for key, changes in (("offsets", call.checkpoints), ("history", call.coverage))
        for partition, (old, new) in changes.items()
    ]
    additions = dict(+call.outcomes)
    header = [counting_revision, _MOST_UNJOINED_BYTES, moves, call.clocks, call.event_ms]
    header += [additions, latest_credible_ms()]
    tag, arrival = secrets.token_hex(_TAG_BYTES // 2).encode(), struct.pack("<d", call.arrived_ms)
    entry = b"".join([tag, pack(call.rows), arrival]) if len(call.rows) else b""
    keys = [store.key(call.shard, name) for name in _KEYS]
    return script(scripts.APPEND, keys, msgspec.msgpack.encode(header), entry)


def _by_partition(pairs: list[bytes]) -> dict[str, bytes]:
    return dict(zip(map(bytes.decode, pairs[::2]), pairs[1::2], strict=True))
