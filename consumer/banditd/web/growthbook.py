"""Allocations as features that GrowthBook's SDKs evaluate on their own."""

from collections.abc import Iterable
from typing import Any

from banditd_schemas.allocation import POINTS, Allocation


def features(allocations: Iterable[Allocation]) -> dict[str, Any]:
    return {"status": 200, "features": {each.experiment: _feature(each) for each in allocations}}


def _feature(allocation: Allocation) -> dict[str, Any]:
    ranges = allocation.ranges
    if len(ranges) == 1:  # an SDK tracks no impressions for a rule with one variation
        ranges = (ranges[0][0], 0, POINTS // 2), (ranges[0][0], POINTS // 2, POINTS)
    rule = {
        "key": allocation.experiment,
        "seed": allocation.experiment,
        "hashAttribute": "id",
        "hashVersion": 2,
        "phase": str(allocation.version),
        "variations": [arm for arm, _, _ in ranges],
        "meta": [{"key": arm} for arm, _, _ in ranges],
        "weights": [(end - start) / POINTS for _, start, end in ranges],
        "ranges": [[start / POINTS, end / POINTS] for _, start, end in ranges],
    }
    # Users with no id get the first arm, by convention the control, until there is a winner.
    default = next(arm for arm, weight in allocation.weights.items() if weight)
    return {"defaultValue": default, "rules": [rule]}
