"""For each experiment, how many of its goal's events found no impression at all."""

from banditd.counting.rows import ANY_EXPERIMENT, goal_hash
from banditd.counting.tally import goal_counters
from banditd.experiments.entry import Entry
from banditd.store.connection import Store


def read_unmatched_shares(store: Store, entries: list[Entry]) -> dict[str, float]:
    """A goal event that names no experiment is matched if its person is in any that takes it."""
    shards: dict[int, dict[str, list[str]]] = {}
    for entry in entries:
        goal = goal_hash(entry.definition.goal)
        sources = (
            (entry.number, 0),
            *([(entry.number, goal), (ANY_EXPERIMENT, goal)] if goal else []),
        )
        counters = [name for source in sources for name in goal_counters(*source)]
        shards.setdefault(store.shard_of(entry), {})[entry.name] = counters
    found = {}
    for shard, by_name in shards.items():
        fields = list({field for counters in by_name.values() for field in counters})
        stored = dict(
            zip(fields, store.one("HMGET", store.key(shard, "state"), *fields), strict=True)
        )
        for name, counters in by_name.items():
            events, unmatched = (sum(int(stored[f] or 0) for f in counters[i::2]) for i in (0, 1))
            found[name] = min(max(unmatched / events, 0), 1) if events else 0.0
    return found
