"""How many events met each outcome."""

from collections import Counter

from banditd.counting.counts import DAY_MS
from banditd.store.connection import Store
from banditd_schemas.limits import MAX_LATENESS_MS
from banditd_schemas.status import EventCounts

_OUTCOMES = EventCounts.__struct_fields__
REASONS = (
    "bad_timestamp",
    "bad_unit_id",
    "bad_value",
    "malformed",
    "missing_arm",
    "missing_experiment",
    "missing_type",
    "too_deep",
    "too_large",
    "transform_failed",
    "unknown_arm",
    "unknown_schema",
)


def read_outcomes(store: Store) -> tuple[EventCounts, dict[str, int]]:
    """The totals, and the rejected ones by reason."""
    fields = (*_OUTCOMES, *REASONS)
    totals: Counter[str] = Counter()
    states = store.run(
        [("HMGET", store.key(s, "state"), "event_ms", *fields) for s in store.shards]
    )
    days = store.run([("HGETALL", store.key(shard, "waiting")) for shard in store.shards])
    for (event_ms, *counts), by_day in zip(states, days, strict=True):
        totals.update({field: int(count or 0) for field, count in zip(fields, counts, strict=True)})
        # A conversion waits for as long as its impression could still be on its way.
        first_day = (int(event_ms or 0) - MAX_LATENESS_MS) // DAY_MS
        for day, count in by_day.items():
            totals["waiting" if int(day) >= first_day else "unmatched"] += int(count)
    reasons = {reason: totals[reason] for reason in REASONS}
    totals["rejected"] = sum(reasons.values())
    return EventCounts(**{outcome: max(totals[outcome], 0) for outcome in _OUTCOMES}), reasons
