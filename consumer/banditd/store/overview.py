"""The publisher's last overview. With it, `banditd status` need not assess every experiment."""

import zlib

from banditd.store.connection import Store

_FRESH_MS = 3000


def write_overview(store: Store, revision: int, text: str) -> None:
    packed = zlib.compress(f"{revision} {text}".encode(), 1)
    store.one("SET", store.key(0, "overview"), packed, "PX", _FRESH_MS)


def read_overview(store: Store) -> str | None:
    """None unless it is fresh, and of the experiments as they are now defined."""
    commands = [("GET", store.key(0, "overview")), ("HGET", store.key(0, "state"), "revision")]
    packed, revision = store.run(commands)
    made_at, _, text = zlib.decompress(packed).partition(b" ") if packed else (None, None, b"")
    return text.decode() if packed and made_at == revision else None
