"""Allocations, laid out as the publisher lays them out."""

from banditd.policy.allocate import rfc3339
from banditd.policy.ranges import rearrange
from banditd_schemas.allocation import POINTS, Allocation, SegmentAllocation


def _split(points, previous):
    weights = {arm: each / POINTS for arm, each in points.items()}
    return {"weights": weights, "ranges": rearrange(previous.ranges if previous else (), points)}


def allocation(points, after=None, mobile=None, name="checkout", **fields):
    """`mobile` has the points of that segment."""
    version = after.version + 1 if after else 1
    if mobile:
        split = _split(mobile, after and after.split_for({"device": "mobile"}))
        fields["segments"] = (SegmentAllocation({"device": ("mobile",)}, **split),)
        fields["attributes"] = {"device": ("mobile",)}
    return Allocation(
        name, version, rfc3339(version), "thompson", **_split(points, after), **fields
    )
