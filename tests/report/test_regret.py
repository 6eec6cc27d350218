import numpy as np
import pytest

from banditd.commands.report import read_report, read_timeline
from banditd.report.segments import dividing_attributes
from banditd_schemas.status import SegmentArm, SegmentFindings, SegmentStatus, Verdict
from tests.report.site import visits
from tests.report.statuses import experiment
from tests.support.direct import HOUR, T0, Direct


def counted(redis_url, hours, **definition):
    """The timeline before it is scaled, and the report. A last visitor closes the last hour."""
    direct = Direct(redis_url, {"checkout": {"arms": ["A", "B"]} | definition})
    last = visits("checkout", len(hours), {"A": (1, 0)})
    direct.feed([*(event for hour in hours for event in hour), *last], T0 + 10 * HOUR)
    report = read_report(direct.config, "checkout")
    return read_timeline(direct.store, direct.catalog.find("checkout"), report.status), report


def by_hour(totals, hours):
    return np.diff(totals[:: 48 // hours])


def test_periods_add_up_to_the_status_and_an_arm_costs_nothing_before_it_arrives(redis_url):
    splits = [
        {"A": (1000, 10), "B": (1000, 20)},
        {"A": (100, 10), "B": (1000, 20), "C": (1000, 40)},
        {"A": (100, 10), "B": (100, 20), "C": (2000, 40)},
    ]
    hours = [visits("checkout", hour, split) for hour, split in enumerate(splits)]
    unscaled, report = counted(redis_url, hours, arms=["A", "B", "C"])
    regret = report.status.regret
    assert unscaled.regret[-1] == pytest.approx(regret.estimate, rel=1e-4)
    assert unscaled.even_split[-1] == pytest.approx(regret.even_split, rel=1e-4)
    assert by_hour(report.timeline.regret, 3) == pytest.approx([100, 230, 50], rel=0.1)


def test_regret_flattens_once_each_segment_has_its_own_best_arm(redis_url):
    def hour(number, better, worse):
        for device, (best, other) in (("mobile", "AB"), ("desktop", "BA")):
            split = {best: (better, 30), other: (worse, 10)}
            yield from visits("checkout", number, split, attributes={"device": device})

    hours = [hour(0, 1000, 1000), hour(1, 1900, 100)]
    _, report = counted(redis_url, hours, segments={"device": ["mobile", "desktop"]})
    assert report.timeline.regret[-1] == report.status.regret.estimate
    assert report.timeline.even_split[-1] == report.status.regret.even_split
    first, second = by_hour(report.timeline.regret, 2)
    assert second / first == pytest.approx(0.1, rel=0.1)


def test_before_a_finding_regret_goes_by_the_attributes_that_traffic_is_split_on():
    segments = [
        SegmentStatus({"country": country, "device": device}, {"A": SegmentArm(9, 1, 1, weight)})
        for country in ("US", "DE")
        for device, weight in (("mobile", 0.9), ("desktop", 0.1))
    ]
    known = {
        "segments": segments,
        "segment_findings": SegmentFindings(("country", "device"), (), []),
    }
    assert dividing_attributes(experiment(**known)) == ()
    differing = experiment(verdict=Verdict(differs_by_segment=True), **known)
    assert dividing_attributes(differing) == ("device",)
