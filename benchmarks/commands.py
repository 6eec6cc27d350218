"""The commands, timed from the shell's side: start-up included."""

import csv
import json
import re
import resource
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

from tests.support.model import impression
from tests.support.rig import run_command

# The command tells its own peak, as the one in `getrusage` may be that of the process that forked.
_SIM_WITH_PEAK = """
import atexit, pathlib
from banditd_sim.cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
main()
"""


def commands(rig):
    replica = rig.start()
    config = "--config", rig.file
    _time("banditd --help", "banditd", "--help", rounds=9)
    _time("banditd status", "banditd", "status", *config, rounds=3)
    for runs, more in ((10, ()), (1000, ()), (1000, ("--policy", "thompson"))):
        words = "simulate", "three-arm", "--runs", str(runs), *more
        _time(" ".join(words), "banditd_sim", *words)
    for count in (1000, 1_000_000):
        words = "produce", "three-arm", "--rate", "1e9", "--visitors", count
        _time(f"produce, {count:,} visitors", "banditd_sim", *words, *config)
    replica.kill()  # `replay` needs none, and it would take a core
    for count in (10_000, 1_000_000):
        replays(rig, count)


def replays(rig, count):
    log = rig.folder / "log"
    for label, write, dates in (
        ("JSON events", _json_events, "%Y-%m-%dT%H:%M:%SZ"),
        ("JSON rows", _json_rows, "%Y-%m-%dT%H:%M:%SZ"),
        ("CSV", _csv_rows, "%Y-%m-%dT%H:%M:%SZ"),
        ("CSV with a spreadsheet's dates", _csv_rows, "%m/%d/%Y %I:%M:%S %p"),
    ):
        with log.open("w", newline="") as file:
            write(file, _trials(count, dates))
        command = sys.executable, "-c", _SIM_WITH_PEAK, "replay", log, "--config", rig.file
        started_s, used_s = time.perf_counter(), _children_user_s()
        done = subprocess.run(command, capture_output=True, text=True)
        wall_s, user_s = time.perf_counter() - started_s, _children_user_s() - used_s
        assert f" {count:,} impressions" in done.stdout, done.stderr
        peak_mb = int(re.search(r"VmHWM:\s*(\d+)", done.stdout)[1]) * 1024 / 1e6
        print(
            f"replay, {count:,} lines of {label}: {wall_s:.2f} s,"
            f" {user_s:.2f} s of user CPU, {peak_mb:.0f} MB at the peak"
        )


def _trials(count, dates):
    start = datetime(2026, 3, 13, tzinfo=UTC)
    for i in range(count):
        yield {
            "timestamp": (start + timedelta(seconds=i)).strftime(dates),
            "variant": "ABC"[i % 3],
            "user_id": f"user-{i:011}",
            "converted": int(i % 10 == 0),
            "revenue": 12.5 if i % 10 == 0 else None,
            "browser": "Firefox",
        }


def _json_events(file, trials):
    _json_rows(file, (impression(t["user_id"], t["variant"], t["timestamp"]) for t in trials))


def _json_rows(file, rows):
    file.writelines(json.dumps(row) + "\n" for row in rows)


def _csv_rows(file, rows):
    first = next(rows)
    writer = csv.writer(file)
    writer.writerows([first.keys(), first.values()])
    writer.writerows(row.values() for row in rows)


def _children_user_s():
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime


def _time(label, *command, rounds=1):
    times_s = []
    for _ in range(rounds):
        started_s = time.perf_counter()
        done = run_command(*command)
        times_s.append(time.perf_counter() - started_s)
        assert done.returncode == 0, done.stderr
    print(f"{label}: {statistics.median(times_s):.2f} s")
