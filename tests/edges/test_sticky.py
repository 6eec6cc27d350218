"""Sticky bucketing in both stock SDKs, while one experiment changes."""

import pytest
from growthbook import Feature, InMemoryStickyBucketService

from banditd.web.growthbook import features
from examples.edges.growthbook_reader import GrowthBookReader
from tests.edges import sdks
from tests.edges.allocations import allocation

USERS = [{"id": f"u-{i}", "device": ("mobile", "desktop")[i % 2]} for i in range(200)]
ALL_TO_B = {"A": 0, "B": 10_000, "C": 0}
FIRST = allocation({"A": 3000, "B": 4000, "C": 3000})
CUT_UP = allocation({"A": 5000, "B": 4000, "C": 1000}, FIRST)
NO_RANGE = allocation(ALL_TO_B, FIRST)
SEGMENTED = allocation({"A": 9000, "B": 0, "C": 1000}, FIRST, mobile={"A": 0, "B": 2000, "C": 8000})

both_sdks = pytest.mark.parametrize("sdk", [sdks.python, sdks.javascript])


def by_hash(allocated, users=USERS):
    return [allocated.arm_of(user["id"], user) for user in users]


def visits(*allocations, users=USERS):
    return [(features([each]), users) for each in allocations]


@both_sdks
@pytest.mark.parametrize("attribute", ["id", "targetingKey"])
def test_users_keep_their_arm_whether_it_has_several_ranges_none_or_a_segment_s(sdk, attribute):
    later = [CUT_UP, NO_RANGE, SEGMENTED]
    assert [arm for arm, _, _ in CUT_UP.ranges].count("A") == 2
    assert all(by_hash(each) != by_hash(FIRST) for each in later)
    users = [{attribute: user["id"], "device": user["device"]} for user in USERS]
    assert sdk(visits(FIRST, *later, users=users), sticky=True) == [by_hash(FIRST)] * 4


@both_sdks
def test_newcomers_follow_their_segment_and_keep_that_arm_on_another_device(sdk):
    moved = [user | {"device": "tv"} for user in USERS]
    assert by_hash(SEGMENTED, moved) != by_hash(SEGMENTED)
    seen = sdk(visits(SEGMENTED) + visits(SEGMENTED, FIRST, users=moved), sticky=True)
    assert seen == [by_hash(SEGMENTED)] * 3


@both_sdks
def test_retiring_an_arm_moves_its_users_alone_and_they_keep_their_new_arm(sdk):
    retired = allocation({"B": 500, "C": 9500}, FIRST, mobile={"B": 9500, "C": 500}, revision=2)
    later = allocation({"B": 5000, "C": 5000}, retired, revision=2)
    first, second, third = sdk(visits(FIRST, retired, later), sticky=True)
    assert "A" in first
    pairs = zip(first, by_hash(retired), strict=True)
    assert second == third == [new if old == "A" else old for old, new in pairs]


@both_sdks
def test_concluding_moves_everyone_and_resuming_gives_them_their_first_arm_again(sdk):
    paused = allocation(ALL_TO_B, FIRST, state="paused")
    concluded = allocation(ALL_TO_B, FIRST, state="concluded")
    archived = allocation(ALL_TO_B, concluded, state="concluded", archived=True)
    own, winner = by_hash(FIRST), ["B"] * len(USERS)
    seen = sdk(visits(FIRST, paused, concluded, CUT_UP, archived), sticky=True)
    assert seen == [own, own, winner, own, winner]


def test_the_python_example_is_sticky_when_it_is_given_a_service():
    service = InMemoryStickyBucketService()
    edge = GrowthBookReader("", lambda **_: None, sticky_bucket_service=service)
    for each in (FIRST, NO_RANGE):
        edge.features = {"checkout": Feature(**features([each])["features"]["checkout"])}
        assert [edge.arm("checkout", user, "none") for user in USERS] == by_hash(FIRST)
