"""From attributes on impressions to counts by segment."""

import msgspec
import numpy as np
import pytest

from banditd.counting.counts import Counts
from banditd.errors import UserError
from banditd.experiments.catalog import applying
from banditd.publish.evidence import Evidence, Grid, condensed
from banditd_schemas.experiment import Experiment
from tests.model.test_periods import alternating
from tests.support.direct import DAY, T0, Direct
from tests.support.model import conversion, impression

CHECKOUT = {"arms": ["A", "B"], "segments": {"device": ["Mobile", "desktop"], "member": [True]}}


def by_segment(direct, name="checkout"):
    return {
        tuple(each.when.values()): [(a.impressions, a.conversions) for a in each.arms.values()]
        for each in direct.status().experiments[name].segments
    }


def test_a_trial_stays_in_the_segment_of_its_earliest_impression(redis_url):
    direct = Direct(redis_url, {"checkout": CHECKOUT})
    assert by_segment(direct) == {}
    direct.feed([impression(1, "A", T0 + 9, attributes={"device": "desktop"})])
    direct.feed([conversion(1, T0 + 10)]).snapshot().take_over()
    direct.feed([impression(1, "A", T0, attributes={"device": " MOBILE ", "member": True})])
    assert by_segment(direct) == {("Mobile", "true"): [(1, 1), (0, 0)]}


def test_any_other_value_or_none_is_other(redis_url):
    odd = [{"device": "fridge"}, {"device": ["mobile"]}, {"member": 1}, {}, None, "text"]
    events = [impression(i, "B", T0, attributes=each) for i, each in enumerate(odd)]
    direct = Direct(redis_url, {"checkout": CHECKOUT}).feed(events)
    assert by_segment(direct) == {("other", "other"): [(0, 0), (6, 0)]}
    assert "fridge" not in msgspec.json.encode(direct.status()).decode()


def test_experiments_read_one_mapped_attribute_each_by_its_own_values(redis_url):
    experiments = {
        "checkout": CHECKOUT,
        "search": {"arms": ["A", "B"], "segments": {"device": ["tv", "mobile"]}},
        "plain": {"arms": ["A", "B"]},
    }
    direct = Direct(redis_url, experiments, events={"attributes": {"device": "context.device"}})
    direct.feed(
        impression(device, "A", T0, name, context={"device": device})
        for name in experiments
        for device in ("tv", "mobile")
    )
    found = [sorted(by_segment(direct, name)) for name in experiments]
    assert found == [[("Mobile", "other"), ("other", "other")], [("mobile",), ("tv",)], []]


def test_other_values_need_a_recount_and_another_order_does_not(redis_url):
    catalog = Direct(redis_url, {"checkout": CHECKOUT}).catalog

    def apply(*devices):
        segments = {"member": ("true", "other"), "device": devices}
        return applying(catalog, {"checkout": Experiment(("A", "B"), segments=segments)})

    assert apply("Desktop", "mobile")
    with pytest.raises(UserError, match="segments: cannot change"):
        apply("mobile", "desktop", "tablet")


@pytest.mark.parametrize(
    ("segments", "cause"),
    [
        ({name: ["x"] for name in "abcdef"}, "at most 5 attributes, not 6"),
        (
            {"a": list(range(77)), "b": list(range(13))},
            "1,001 combinations, and the limit is 1,000",
        ),
        ({"a": ["US", " us"]}, "' us' is there twice"),
        ({"a": []}, "'a' must list at least one value"),
        ({"$or": ["x"]}, "not start with"),
    ],
)
def test_too_many_or_unclear_segments_are_refused(segments, cause):
    with pytest.raises(ValueError, match=cause):
        Experiment(("A", "B"), segments=segments)


def test_merging_and_saving_keep_each_segment_s_counts_and_comparison():
    one = alternating(changes=200, rows_each=1, visitors=1000)
    other = Counts.of(
        len(one), time_ms=one.time_ms, arm=one.arm, segment=7, amounts=one.amounts * 2
    )
    now_ms = T0 + 99 * DAY
    saved = Evidence(1, 1, now_ms, {}, *condensed(Counts.joined([one, other]), Grid(), now_ms))
    merged = saved.counts.merged(np.unique(saved.counts.time_ms), np.array([0]))
    raw, adjusted = (
        each.by_segment(0, np.array([0, 7]), 2, np.array([T0]))[:, 0]
        for each in (merged.as_counted(), merged)
    )
    assert raw.sum(axis=1)[:, 0].tolist() == [200_000, 400_000]
    rates = adjusted[..., 1] / adjusted[..., 0]
    assert rates[:, 1] / rates[:, 0] == pytest.approx([1.2, 1.2], abs=0.06)
