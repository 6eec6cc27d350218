"""Whichever way an id comes, and whatever is in it, it gets one arm."""

import asyncio
import json
import random
from itertools import product
from pathlib import Path

import msgspec
import pytest
from growthbook import GrowthBookClient
from growthbook_openfeature_provider import GrowthBookProvider, GrowthBookProviderOptions
from openfeature.evaluation_context import EvaluationContext

from banditd.web.growthbook import features
from banditd_schemas.allocation import SegmentAllocation
from examples.edges.assign import assign
from tests.edges import sdks
from tests.edges.allocations import allocation
from tests.support.node import run_node

ALLOCATION = allocation({"A": 3000, "B": 4000, "C": 3000}, mobile={"A": 500, "B": 500, "C": 9000})
USERS = [(f"u-{i}", {"device": ("mobile", "tv")[i % 2]}) for i in range(200)]
ARMS = [ALLOCATION.arm_of(*user) for user in USERS]

both_sdks = pytest.mark.parametrize("sdk", [sdks.python, sdks.javascript])
any_id_attribute = pytest.mark.parametrize("id_attribute", ["id", "deviceId"])


@any_id_attribute
def test_openfeature_s_javascript_provider_splits_by_targeting_key(id_attribute):
    contexts = [{"targetingKey": unit, **attributes} for unit, attributes in USERS]
    arguments = map(json.dumps, (features([ALLOCATION], id_attribute), contexts))
    printed = run_node("evaluate.mjs", *arguments, folder=Path(__file__).parent / "openfeature")
    assert json.loads(printed) == ARMS


@any_id_attribute
def test_openfeature_s_python_provider_splits_by_targeting_key(id_attribute):
    async def arms():
        provider = GrowthBookProvider(GrowthBookProviderOptions(api_host="", client_key=""))
        provider.client, provider.initialized = GrowthBookClient(), True  # it then fetches nothing
        await provider.client.set_payload(features([ALLOCATION], id_attribute))
        resolve = provider.resolve_string_details_async
        return [(await resolve("checkout", "none", EvaluationContext(*u))).value for u in USERS]

    assert asyncio.run(arms()) == ARMS


@both_sdks
def test_the_id_attribute_comes_first_and_a_user_with_no_id_gets_the_control(sdk):
    def users(name, **others):
        return [{name: unit, **attributes, **others} for unit, attributes in USERS]

    usual, renamed = features([ALLOCATION]), features([ALLOCATION], "deviceId")
    visits = [
        (usual, users("id", targetingKey="another")),
        (usual, users("targetingKey")),
        (renamed, users("deviceId", id="another", targetingKey="another")),
        (usual, users("deviceId")),
    ]
    assert sdk(visits) == [ARMS, ARMS, ARMS, ["A"] * len(USERS)]


@both_sdks
def test_ids_with_emoji_or_lone_surrogates_get_the_sdks_arm(sdk):
    rng = random.Random(0)
    ids = ["".join(rng.choices("a7é用😀𠮷\ud83d\udc00\ufeff", k=5)) for _ in range(300)]
    [theirs] = sdk([(features([ALLOCATION]), [{"id": unit} for unit in ids])])
    assert [ALLOCATION.arm_of(unit) for unit in ids] == theirs
    assert [assign(msgspec.to_builtins(ALLOCATION), unit) for unit in ids] == theirs


def test_the_first_matching_segment_applies_however_segments_overlap():
    whens = [
        {"country": ("US", "DE"), "device": ("other",)},
        {"device": ("mobile",), "country": ("other",)},
        {"country": ("US",)},
        {"device": ("mobile", "TV")},
    ]
    overlapping = msgspec.structs.replace(
        allocation({"none": 10_000}),
        attributes={"device": ("mobile", "TV"), "country": ("US", "DE")},
        segments=tuple(
            SegmentAllocation(when, {str(i): 1}, ((str(i), 0, 10_000),))
            for i, when in enumerate(whens)
        ),
    )
    values = product([" Mobile", "tv", "fridge", None], ["us", "DE", "FR", None])
    users = [{"device": device, "country": country} for device, country in values]
    expected = [assign(msgspec.to_builtins(overlapping), "u", user) for user in users]
    assert set(expected) == {"0", "1", "2", "3", "none"}
    assert [overlapping.arm_of("u", user) for user in users] == expected
