"""Sets this process's clock by Redis's."""

from banditd import clock
from banditd.store import scripts
from banditd.store.connection import Store, script


def follow_redis_clock(store: Store) -> None:
    """Or by the machine's, if Redis does not tell the time."""
    microseconds = store.one(*script(scripts.TIME, [store.key(0, "state")]))
    clock.follow(int(microseconds) // 1000 if microseconds else clock.machine_ms())
