"""The commands, timed from the shell's side: start-up included."""

import json
import statistics
import time

from tests.support.model import impression
from tests.support.rig import run_command


def commands(rig):
    rig.start()
    config = "--config", rig.file
    _time("banditd --help", "banditd", "--help", rounds=9)
    _time("banditd status", "banditd", "status", *config, rounds=3)
    for runs, more in ((10, ()), (1000, ()), (1000, ("--policy", "thompson"))):
        words = "simulate", "three-arm", "--runs", str(runs), *more
        _time(" ".join(words), "banditd_sim", *words)
    for count in (1000, 1_000_000):
        words = "produce", "three-arm", "--rate", "1e9", "--visitors", count
        _time(f"produce, {count:,} visitors", "banditd_sim", *words, *config)
        lines = {
            "csv": ["arm,unit_id,converted", *(f"A,c{i},{int(i % 10 == 0)}" for i in range(count))],
            "jsonl": [json.dumps(impression(f"j{i}")) for i in range(count)],
        }
        for suffix, text in lines.items():
            (log := rig.folder / f"log.{suffix}").write_text("\n".join(text))
            _time(f"replay, {count:,} lines of {suffix}", "banditd_sim", "replay", log, *config)


def _time(label, *command, rounds=1):
    times_s = []
    for _ in range(rounds):
        started_s = time.perf_counter()
        done = run_command(*command)
        times_s.append(time.perf_counter() - started_s)
        assert done.returncode == 0, done.stderr
    print(f"{label}: {statistics.median(times_s):.2f} s")
