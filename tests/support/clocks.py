"""Moves a replica's wall clock from outside, by an offset in a file beside its configuration."""

import sys
import time
from pathlib import Path

from banditd.store import scripts


def prelude(ahead_ms=0, redis_tells_time=True):
    """For `Rig.start`. The clock is `ahead_ms` fast until `set_clock` is called."""
    return f"import runpy; runpy.run_path({__file__!r})['install']({ahead_ms}, {redis_tells_time})"


def set_clock(replica, ahead_ms):
    draft = replica.config.with_suffix(".draft")
    draft.write_text(str(ahead_ms))
    draft.replace(replica.config.with_suffix(".clock"))


def install(ahead_ms=0, redis_tells_time=True):
    file, true_ns = Path(sys.argv[-1]).with_suffix(".clock"), time.time_ns

    def time_ns():
        return true_ns() + int(file.read_text() if file.exists() else ahead_ms) * 1_000_000

    time.time_ns, time.time = time_ns, lambda: time_ns() / 1e9
    if not redis_tells_time:
        assert b"server_time_usec" in scripts.TIME
        scripts.TIME = scripts.TIME.replace(b"server_time_usec", b"not_reported")
