"""`saboteur.py FAULT run --config FILE` is banditd with one fault put in from outside.

FAULT is SIGNAL:STEP, a safeguard to remove, or "none". With any of them, snapshots are frequent and
have many slices, so that a short run meets them, and `clocks.set_clock` moves the wall clock.
"""

import itertools
import os
import runpy
import signal
import sys
from pathlib import Path

from banditd import cli
from banditd.counting.people import People
from banditd.counting.rows import Rows
from banditd.events.reader import Reader
from banditd.ingest.dead_letters import DeadLetters
from banditd.join import owner, snapshots
from banditd.kafka.source import Source
from banditd.store import log, owned, scripts
from banditd.store.owned import OwnedShard

# Each step: the function that ends it, and whether a call with this result and these arguments did.
_ENDS = {
    "polled": (Source, "poll", lambda messages, *_: messages),
    "decoded": (Reader, "read", lambda *_: True),
    "dead-lettered": (DeadLetters, "send", lambda *_: True),
    "half-appended": (log, "append", lambda _, store, revision, calls: _is_first_shard(calls)),
    "appended": (log, "append", lambda _, store, revision, calls: _have_rows(calls)),
    "log-read": (owner, "read_log", lambda tail, _, shard, after, last=None: _is_new(tail, last)),
    "counted": (OwnedShard, "count", lambda _, shard, tail, *more: tail.entries),
    "slice-stored": (snapshots.Snapshots, "_store_slice", lambda _, __, sweep, r: sweep.last_ids),
    "half-trimmed": (OwnedShard, "trim_log", lambda _, shard, last: shard.snapshot.trimmed < last),
    "committed": (Source, "commit", lambda *_: True),
}
STEPS = tuple(_ENDS)
# Put this file beside the configuration, and the next replica to be midway through a snapshot dies.
DEATH_WARRANT = "die-in-a-snapshot"
_SLICES = 8
_REPLICA = os.getpid()


def signal_replica(number):
    """And its join process, if that is the caller."""
    for process in dict.fromkeys([_REPLICA, os.getpid()]):
        os.kill(process, number)


def _have_rows(calls):
    return any(len(call.rows) for call in calls)


def _is_first_shard(calls):
    return _have_rows(calls) and calls[0].shard == 0


def _is_new(tail, last):
    """Not entries that a new owner reads only to remember them."""
    return tail.entries and last is None


def after(step, act):
    holder, name, ended = _ENDS[step]
    original = getattr(holder, name)

    def wrapper(*arguments, **options):
        result = original(*arguments, **options)
        if ended(result, *arguments):
            act()
        return result

    setattr(holder, name, wrapper)


def stop_after(step, signal_number):
    """The process signals itself the third time that it gets past `step` with events in hand."""
    visits, append = itertools.count(1), log.append

    def reached():
        if next(visits) == 3:
            signal_replica(signal_number)

    after(step, reached)
    if step == "half-appended":
        watched = log.append

        def append_in_two(store, revision, calls):
            (watched if len(calls) > 1 else append)(store, revision, calls[:1])
            append(store, revision, calls[1:])

        log.append = append_in_two


def die_on_warrant(warrant):
    try:
        warrant.unlink()  # only one replica can
    except FileNotFoundError:
        return
    signal_replica(signal.SIGKILL)


def hasten_snapshots():
    def lower(module, name, value):
        assert hasattr(module, name)
        setattr(module, name, value)

    def begin(self, *arguments, original=snapshots.Snapshots._begin):
        lower(snapshots, "_ROWS_PER_SLICE", len(self._people) // _SLICES + 1)
        return original(self, *arguments)

    snapshots.Snapshots._begin = begin
    lower(snapshots, "_FEWEST_ROWS", 2000)
    lower(snapshots, "_LOG_PER_SNAPSHOT", 1 / 8)
    lower(owned, "_ENTRIES_PER_TRIM", 4)


def remove_offset_check():
    check = b"~= expected then return 0 end"
    assert check in scripts.APPEND
    scripts.APPEND = scripts.APPEND.replace(check, b"~= expected then end")


def remove_deduplication():
    """Each batch is joined as if its people had never been seen."""
    assert People.related
    People.related = lambda people, ids: Rows()


if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).with_name("clocks.py")))["install"]()
    hasten_snapshots()
    warrant = Path(sys.argv[-1]).with_name(DEATH_WARRANT)
    after("slice-stored", lambda: die_on_warrant(warrant))
    match sys.argv.pop(1).split(":"):
        case ["no-offset-check"]:
            remove_offset_check()
        case ["no-deduplication"]:
            remove_deduplication()
        case [name, step]:
            stop_after(step, signal.Signals[name])
        case fault:
            assert fault == ["none"], fault
    cli.main()
