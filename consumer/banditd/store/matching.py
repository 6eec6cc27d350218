"""For each experiment, how many of its goal's events found no impression at all."""

from banditd.counting.rows import ANY_EXPERIMENT, goal_hash
from banditd.counting.tally import goal_counters
from banditd.experiments.entry import Entry
from banditd.store.connection import Store


def read_unmatched_shares(store: Store, entries: list[Entry]) -> dict[str, float]:
    """A goal event that names no experiment is matched if its person is in any that takes it."""
    by_shard: dict[int, dict[str, list[tuple[str, str]]]] = {}
    for entry in entries:
        by_shard.setdefault(store.shard_of(entry), {})[entry.name] = _counters(entry)
    shares = {}
    for shard, counters in by_shard.items():
        fields = list({field for pairs in counters.values() for pair in pairs for field in pair})
        replies = store.one("HMGET", store.key(shard, "state"), *fields)
        stored = {field: int(reply or 0) for field, reply in zip(fields, replies, strict=True)}
        for name, pairs in counters.items():
            events = sum(stored[field] for field, _ in pairs)
            unmatched = sum(stored[field] for _, field in pairs)
            shares[name] = min(max(unmatched / events, 0), 1) if events else 0.0
    return shares


def _counters(entry: Entry) -> list[tuple[str, str]]:
    """For each way that its conversions arrive, the fields that count all and the unmatched."""
    counters = [goal_counters(entry.number, 0)]
    if goal := goal_hash(entry.definition.goal):
        counters += goal_counters(entry.number, goal), goal_counters(ANY_EXPERIMENT, goal)
    return counters
