"""The Lua scripts. They are sent whole with EVAL, so a lost script cache is no event."""

from importlib.resources import files

# With a shebang, a full Redis refuses a script before it starts instead of failing it midway.
_REFUSED_WHEN_FULL = b"#!lua\n"
_RUNS_WHEN_FULL = b"#!lua flags=allow-oom\n"


def _read(name: str) -> bytes:
    return files(__package__).joinpath(f"lua/{name}.lua").read_bytes()


APPEND = _REFUSED_WHEN_FULL + _read("append")
READ_LOG = _RUNS_WHEN_FULL + _read("read_log")
COMMIT = _RUNS_WHEN_FULL + _read("commit")  # a snapshot is what frees a full Redis
FINGERPRINTS = _RUNS_WHEN_FULL + _read("fingerprints")
COMPACT = _RUNS_WHEN_FULL + _read("compact")
SAVE_CATALOG = _RUNS_WHEN_FULL + _read("save_catalog")
REGISTER = _RUNS_WHEN_FULL + _read("register")
PUBLISH = _RUNS_WHEN_FULL + _read("publish")
LEASE = _RUNS_WHEN_FULL + _read("lease")
RECEIPT = _RUNS_WHEN_FULL + _read("receipt")
KEEP_UNITS = _RUNS_WHEN_FULL + _read("keep_units")
TIME = _read("time")
