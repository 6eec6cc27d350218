from prometheus_client.parser import text_string_to_metric_families

from banditd.web.metrics import Scrape
from banditd.web.view import View
from banditd.web.vitals import Vitals
from banditd_schemas.status import EventCounts, Interval, Status, Verdict
from tests.report.statuses import arm, experiment, quits


def scrape(experiments):
    view = View(Status(experiments, EventCounts(), {}, []), {}, {}, 0, {}, [])
    return Scrape(view, Vitals(), {}).render().decode()


def test_known_answers_are_series_and_unknown_ones_are_absent():
    status = experiment(
        {"A": arm(), "B": arm((0.2, 0.05, 0.36), largest_share=0.3)},
        reward="value",
        verdict=Verdict("winner", "A"),
        saved=Interval(221, 60, 410),
        metrics=quits("B", B=(0.7, 0.3, 1.3)),
        unmatched_share=0.6,
    )
    plain = experiment(metrics=quits(guardrail=None, B=None), verdict=Verdict(impressions_needed=9))
    samples = {
        " ".join([sample.name.removeprefix("banditd_"), *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(scrape({"x": status, "y": plain}))
        for sample in family.samples
    }
    expected = {
        "saved_lower x": 60,
        "saved_lower y": None,
        "arm_lift_upper B x": 0.36,
        "arm_lift_upper A x": None,
        "metric_lift_estimate B x quits": 0.7,
        "metric_breached B x quits": 1,
        "metric_breached B y quits": None,
        "verdict_info A x winner": 1,
        "verdict_impressions_needed x": None,
        "verdict_impressions_needed y": 9,
        "arm_largest_share B x": 0.3,
        "arm_largest_share B y": None,
        "unmatched_share x": 0.6,
    }
    assert {series: samples.get(series) for series in expected} == expected
