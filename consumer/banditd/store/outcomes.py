"""How many events met each outcome."""

from collections import Counter

from banditd.store.connection import Store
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
    "unknown_arm",
    "unknown_schema",
)


def read_outcomes(store: Store) -> tuple[EventCounts, dict[str, int]]:
    """The totals, and the rejected ones by reason."""
    fields = (*_OUTCOMES, *REASONS)
    totals: Counter[str] = Counter()
    for reply in store.run([("HMGET", store.key(s, "state"), *fields) for s in store.shards]):
        totals.update({field: int(count or 0) for field, count in zip(fields, reply, strict=True)})
    reasons = {reason: totals[reason] for reason in REASONS}
    totals["rejected"] = sum(reasons.values())
    return EventCounts(**{outcome: totals[outcome] for outcome in _OUTCOMES}), reasons
