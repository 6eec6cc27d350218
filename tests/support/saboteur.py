"""`saboteur.py FAULT run --config FILE` is banditd with one fault put in from outside."""

import itertools
import os
import signal
import sys

from banditd import cli
from banditd.events.reader import Reader
from banditd.ingest.loop import Ingest
from banditd.kafka.source import Source
from banditd.store import scripts
from banditd.store.connection import Store

STEPS = ("polled", "decoded", "dead-lettered", "half-written", "written", "committed")
_SAFEGUARDS = {
    "no-offset-check": (b"~= move[2] then return 0 end", b"~= move[2] then end"),
    "no-deduplication": (b"local found = deadline and", b"local found = false and"),
}


def stop_after(step, signal_number):
    """The process signals itself the third time that it gets past `step` with events in hand."""
    visits = itertools.count(1)

    def reached():
        if next(visits) == 3:
            os.kill(os.getpid(), signal_number)

    def after(owner, name):
        original = getattr(owner, name)

        def wrapper(*arguments, **options):
            result = original(*arguments, **options)
            if result != []:
                reached()
            return result

        setattr(owner, name, wrapper)

    def run_in_two(store, commands, run=Store.run):
        if not any(c[1] is scripts.INGEST and c[-1] for c in commands):
            return run(store, commands)
        cut = len(commands) // 2 if step == "half-written" else len(commands)
        replies = run(store, commands[:cut])
        reached()
        return replies + run(store, commands[cut:])

    match step:
        case "polled":
            after(Source, "poll")
        case "decoded":
            after(Reader, "read")
        case "dead-lettered":
            after(Ingest, "_dead_letter")
        case "half-written" | "written":
            Store.run = run_in_two
        case "committed":
            after(Source, "commit")


if __name__ == "__main__":
    fault = sys.argv.pop(1)
    if fault in _SAFEGUARDS:
        assert _SAFEGUARDS[fault][0] in scripts.INGEST
        scripts.INGEST = scripts.INGEST.replace(*_SAFEGUARDS[fault])
    else:
        name, step = fault.split(":")
        stop_after(step, signal.Signals[name])
    cli.main()
