from html.parser import HTMLParser

import numpy as np
import pytest

from banditd.model.counts import COLUMNS, IMPRESSIONS, REWARD, History
from banditd.report.page import render_page
from banditd.report.plots import rate_plot, share_plot
from banditd.report.timeline import timeline_of
from banditd_schemas.status import Verdict
from tests.report.statuses import arm, experiment, quits, report_of
from tests.support.direct import DAY, T0


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.elements, self.text, self.source = [], "", render_page(report)
        self.feed(self.source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text

    def of_class(self, name):
        return [each for _, each in self.elements if each.get("class") == name]


def days(arms, people, rates=0.1):
    """`people` is by day and arm."""
    counts = np.zeros((len(people), len(arms), COLUMNS))
    counts[..., IMPRESSIONS], counts[..., REWARD] = people, np.multiply(people, rates)
    starts_ms = T0 + DAY * np.arange(len(people))
    return timeline_of(History(starts_ms, counts), list(arms), T0 + DAY * len(people) - 1)


def test_names_stay_text_and_nothing_is_run_or_fetched():
    names = ['</title><script>alert("a")</script>', '"><img src=x>{{ 7 * 7 }}&amp;']
    arms = {names[0]: arm(), names[1]: arm((0.2, 0.1, 0.3))}
    status = experiment(arms, verdict=Verdict("winner", names[1]))
    page = Page(report_of(status, names[0], days(names, [[900, 900]] * 2)))
    assert f"{names[1]} won." in page.text
    tags = {tag for tag, _ in page.elements}
    assert {"polygon", "polyline", "circle"} <= tags
    assert not tags & {"script", "img", "link"}
    assert not any({"src", "href"} & each.keys() for _, each in page.elements)
    assert "url(" not in page.source


def test_an_interval_is_drawn_to_scale_with_the_control_and_the_guardrail():
    arms = {"A": arm(), "B": arm()}
    page = Page(report_of(experiment(arms, metrics=quits("B", B=(0.5, 0.3, 0.8)))))
    (zero,), (guardrail,), (bar,) = map(page.of_class, ("zero", "guardrail", "interval"))
    places = [float(x.rstrip("%")) for x in (zero["x1"], guardrail["x1"], bar["x1"], bar["x2"])]
    assert np.subtract(places, places[0]) / (places[3] - places[0]) == pytest.approx(
        [0, 1 / 8, 3 / 8, 1], abs=0.01
    )


def test_plots_follow_the_split_and_the_running_rate():
    timeline = days("AB", [[5000, 5000], [1000, 9000]], [[0.1, 0.1], [0.1, 0.24]])
    top_of_a = share_plot(timeline, ["A"]).series[0].points[:96]
    assert {y for x, y in top_of_a if x < 50} == {50}
    assert {y for x, y in top_of_a if x > 50} == {90}
    plot = rate_plot(timeline, ["A"])
    high, _, low = map(float, plot.levels)
    ends = [high - each.points[-1][1] / 100 * (high - low) for each in plot.series]
    assert ends == pytest.approx([100, 190], abs=0.2)


def test_500_arms_make_a_small_page_that_keeps_the_winner_and_the_breach():
    lifts = {f"arm{i}": (i / 1000, i / 1000 - 0.2, i / 1000 + 0.2) for i in range(1, 500)}
    arms = {"A": arm()} | {name: arm(lift) for name, lift in lifts.items()}
    status = experiment(arms, verdict=Verdict("winner", "arm7"), metrics=quits(["arm499"], **lifts))
    report = report_of(status, timeline=days(arms, [[200] * 500] * 3))
    assert report.reward.rows[1].arm == "arm7"
    page = Page(report)
    assert len(page.of_class("arm breached")) == 1
    assert "Arms not shown: 479." in page.text
    assert "493 more" in page.text
    assert len(page.source) < 100_000
