"""Whether an experiment needs a new allocation, and what it is."""

from collections.abc import Collection
from datetime import UTC, datetime

import numpy as np

from banditd.experiments.entry import Entry
from banditd.model.counts import Floats
from banditd.policy.policies import shares, to_points
from banditd.policy.ranges import rearrange
from banditd_schemas.allocation import POINTS, Allocation


def next_allocation(
    entry: Entry,
    preferred: Floats | None,
    previous: Allocation | None,
    now_ms: int,
    breached: Collection[str] = (),
) -> Allocation | None:
    """None if `previous` still stands. Without `preferred`, there is nothing new to learn from."""
    rounded = to_points(_split(entry, preferred, previous, breached)).tolist()
    points = dict(zip(entry.definition.arms, rounded, strict=True))
    weights = {arm: width / POINTS for arm, width in points.items()}
    if previous and previous.weights == weights and previous.revision == entry.revision:
        return None
    return Allocation(
        experiment=entry.name,
        # Not a time. The clock only keeps it rising when `previous` has been lost.
        version=max(now_ms, previous.version + 1 if previous else 0),
        updated_at=rfc3339(now_ms),
        policy=entry.definition.policy,
        weights=weights,
        state=entry.state,
        revision=entry.revision,
        ranges=rearrange(previous.ranges if previous else (), points),
    )


def _split(
    entry: Entry, preferred: Floats | None, previous: Allocation | None, breached: Collection[str]
) -> Floats:
    definition = entry.definition
    even = np.full(len(definition.arms), 1 / len(definition.arms))
    if entry.winner:
        return np.array([float(arm == entry.winner) for arm in definition.arms])
    holding = entry.paused or (preferred is None and definition.learns)
    if previous and holding:
        # Arms may have been added or retired since.
        kept = np.array([previous.weights.get(arm, even[0]) for arm in definition.arms])
        return kept if kept.any() else even
    return shares(
        definition, even if preferred is None else preferred[entry.active_slots], breached
    )


def rfc3339(time_ms: int) -> str:
    second = datetime.fromtimestamp(time_ms // 1000, UTC)
    return f"{second:%Y-%m-%dT%H:%M:%S}.{time_ms % 1000:03}Z"
