"""Whether an experiment needs a new allocation, and what it is."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

import numpy as np

from banditd.experiments.entry import Entry
from banditd.model.counts import Floats
from banditd.policy.assessment import Assessment
from banditd.policy.policies import shares, to_points
from banditd.policy.ranges import rearrange
from banditd_schemas.allocation import POINTS, Allocation, Range, SegmentAllocation

Weights = dict[str, float]
When = dict[str, tuple[str, ...]]


def next_allocation(
    entry: Entry, found: Assessment | None, previous: Allocation | None, now_ms: int
) -> Allocation | None:
    """None if `previous` still stands. Without `found`, there is nothing new to learn from."""
    definition = entry.definition
    attributes: Mapping[str, tuple[str, ...]] = {}
    by_segment: list[tuple[When, Weights]] = []
    if entry.winner:
        weights = {arm: float(arm == entry.winner) for arm in definition.arms}
    elif previous and (entry.paused or (not found and definition.learns)):
        weights, attributes = _kept(entry, previous.weights), previous.attributes
        by_segment = [(each.when, _kept(entry, each.weights)) for each in previous.segments]
    elif found and definition.learns:
        weights, declared = _wanted(entry, found, found.preferred), entry.shown.definition
        by_segment = [
            ({name: (value,) for name, value in when.items()}, _wanted(entry, found, preferred))
            for when, preferred in found.splits
        ]
        if by_segment:
            values = dict(zip(*declared.segmentation, strict=True))
            attributes = {name: values[name][1:] for name in by_segment[0][0]}
    else:
        weights = _rounded(entry, shares(definition, _even(entry)))

    if previous and (entry.revision, weights, by_segment) == (
        previous.revision,
        previous.weights,
        [(each.when, each.weights) for each in previous.segments],
    ):
        return None
    ranges = rearrange(previous.ranges if previous else (), _points(weights))
    return Allocation(
        experiment=entry.name,
        # Not a time. The clock only keeps it rising when `previous` has been lost.
        version=max(now_ms, previous.version + 1 if previous else 0),
        updated_at=rfc3339(now_ms),
        policy=definition.policy,
        weights=weights,
        state=entry.state,
        revision=entry.revision,
        ranges=ranges,
        segments=tuple(_laid_out(by_segment, previous, ranges)),
        attributes=dict(attributes),
        archived=bool(entry.archived_ms),
    )


def _wanted(entry: Entry, found: Assessment, preferred: Floats) -> Weights:
    return _rounded(entry, shares(entry.definition, preferred[entry.active_slots], found.breached))


def _kept(entry: Entry, weights: Weights) -> Weights:
    """Arms may have been added or retired since."""
    even = _even(entry)
    kept = np.array([weights.get(arm, even[0]) for arm in entry.definition.arms])
    return _rounded(entry, kept if kept.any() else even)


def _even(entry: Entry) -> Floats:
    return np.full(len(entry.definition.arms), 1 / len(entry.definition.arms))


def _rounded(entry: Entry, split: Floats) -> Weights:
    return dict(zip(entry.definition.arms, (to_points(split) / POINTS).tolist(), strict=True))


def _points(weights: Weights) -> dict[str, int]:
    return {arm: round(weight * POINTS) for arm, weight in weights.items()}


def _laid_out(
    by_segment: list[tuple[When, Weights]], previous: Allocation | None, overall: tuple[Range, ...]
) -> Iterator[SegmentAllocation]:
    """Each starts from the ranges that its people had, and leans towards the overall ones."""
    earlier = previous.segments if previous else ()
    same = {tuple(each.when.items()): each for each in earlier}
    for when, weights in by_segment:
        before = same.get(tuple(when.items())) or min(
            (each for each in earlier if all(when.get(k, v) == v for k, v in each.when.items())),
            key=lambda each: sum(abs(w - each.weights.get(arm, 0)) for arm, w in weights.items()),
            default=previous,
        )
        ranges = rearrange(before.ranges if before else overall, _points(weights), like=overall)
        yield SegmentAllocation(when, weights, ranges)


def rfc3339(time_ms: int) -> str:
    second = datetime.fromtimestamp(time_ms // 1000, UTC)
    return f"{second:%Y-%m-%dT%H:%M:%S}.{time_ms % 1000:03}Z"
