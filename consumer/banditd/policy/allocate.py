"""Whether an experiment needs a new allocation, and what it is."""

from collections.abc import Iterator
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class _Plan:
    """An allocation's weights, before they are laid out as ranges."""

    weights: Weights
    by_segment: list[tuple[When, Weights]] = field(default_factory=list)
    # It follows from the rest, so it is no reason for a new allocation.
    attributes: dict[str, tuple[str, ...]] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, allocation: Allocation) -> "_Plan":
        by_segment = [(each.when, each.weights) for each in allocation.segments]
        return cls(allocation.weights, by_segment, allocation.attributes)


def next_allocation(
    entry: Entry, assessment: Assessment | None, previous: Allocation | None, now_ms: int
) -> Allocation | None:
    """None if `previous` still stands. Without an assessment, there is nothing new to learn."""
    plan = _plan(entry, assessment, previous)
    if previous and previous.revision == entry.revision and plan == _Plan.of(previous):
        return None
    ranges = rearrange(previous.ranges if previous else (), _points(plan.weights))
    return Allocation(
        experiment=entry.name,
        # Not a time. The clock only keeps it rising when `previous` has been lost.
        version=max(now_ms, previous.version + 1 if previous else 0),
        updated_at=rfc3339(now_ms),
        policy=entry.definition.policy,
        weights=plan.weights,
        state=entry.state,
        revision=entry.revision,
        ranges=ranges,
        segments=tuple(_laid_out(plan.by_segment, previous, ranges)),
        attributes=dict(plan.attributes),
        archived=bool(entry.archived_ms),
    )


def _plan(entry: Entry, assessment: Assessment | None, previous: Allocation | None) -> _Plan:
    definition = entry.definition
    if entry.winner:
        return _Plan({arm: float(arm == entry.winner) for arm in definition.arms})
    if previous and (entry.paused or (definition.learns and not assessment)):
        return _held(entry, previous)
    if definition.learns and assessment:
        return _learned(entry, assessment)
    return _Plan(_rounded(entry, shares(definition, _even(entry))))


def _held(entry: Entry, previous: Allocation) -> _Plan:
    by_segment = [(each.when, _kept(entry, each.weights)) for each in previous.segments]
    return _Plan(_kept(entry, previous.weights), by_segment, previous.attributes)


def _learned(entry: Entry, assessment: Assessment) -> _Plan:
    def weights_for(preferred: Floats) -> Weights:
        split = shares(entry.definition, preferred[entry.active_slots], assessment.breached)
        return _rounded(entry, split)

    overall = weights_for(assessment.preferred)
    if not assessment.splits:
        return _Plan(overall)
    by_segment: list[tuple[When, Weights]] = [
        ({name: (value,) for name, value in when.items()}, weights_for(preferred))
        for when, preferred in assessment.splits
    ]
    values = dict(zip(*entry.shown.definition.segmentation, strict=True))
    # An attribute's first value is "other", which edges need not be told of.
    declared = {name: values[name][1:] for name in assessment.splits[0].when}
    return _Plan(overall, by_segment, declared)


def _kept(entry: Entry, weights: Weights) -> Weights:
    """Arms may have been added or retired since."""
    if tuple(weights) == entry.definition.arms:
        return weights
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
