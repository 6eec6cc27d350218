import json

import pytest
from confluent_kafka import Producer
from msgspec.structs import replace
from playwright.sync_api import expect

from banditd.commands.report import read_report
from banditd.report.page import render_page
from banditd_schemas.status import SegmentArm, SegmentFindings, SegmentStatus
from banditd_sim.demo.mock_broker import mock_broker
from banditd_sim.demo.process import free_port
from banditd_sim.demo.replica import Replica
from tests.report.site import Site, visits
from tests.report.statuses import arm, experiment, quits

AB = {"arms": ["A", "B"]}
MARKUP = '"><img src=x onerror=alert(1)></title>'
ODD_NAMES = [MARKUP, "a/b/../c", "../..", "why?x=1&y#z", "50% + 🎉", "style.css", "`a` &amp; שלום"]


def b_wins(name="checkout", arms="AB"):
    split = dict(zip(arms, [(300, 10), (300, 30)], strict=True))
    return [event for hour in range(3) for event in visits(name, hour, split)]


def crowd(count):
    return {f"test {i}": experiment() for i in range(count)}


def next_update(page):
    """For a page whose clock is installed."""
    page.clock.fast_forward(2000)


@pytest.fixture
def site(own, redis_url):
    return own(Site(redis_url, {"checkout": AB}))


def test_a_running_daemon_shows_learning_live_and_only_to_operators(page, own, tmp_path, redis_url):
    brokers = own(mock_broker(["events", "banditd.allocations", "banditd.dead-letters"]))
    kafka = {"brokers": brokers, "topics": ["events"], "client": {"group.protocol": "consumer"}}
    settings = {"kafka": kafka, "redis": {"url": redis_url}, "experiments": {"checkout": AB}}
    edge_port = free_port()
    daemon = own(Replica(tmp_path, settings | {"http": {"edge_port": edge_port}}))
    page.goto(daemon.url)
    page.get_by_role("link", name="checkout").click()
    expect(page.locator("#winner")).to_contain_text("nobody has been counted")

    producer = Producer({"bootstrap.servers": brokers})
    for event in b_wins():
        producer.produce("events", json.dumps(event))
    producer.flush()
    expect(page.locator("#winner")).to_contain_text("B won.")
    expect(page.get_by_role("img", name="Share of traffic")).to_be_visible()
    expect(page.get_by_role("img", name="Regret so far")).to_be_visible()
    assert page.request.get(f"http://127.0.0.1:{edge_port}/").status == 404


def test_names_stay_text_and_each_leads_to_its_own_page(page, own, redis_url):
    arms = ["<b>A</b>", "<script>alert(2)</script>"]
    site = own(Site(redis_url, {name: {"arms": arms} for name in ODD_NAMES}))
    site.feed(b_wins(MARKUP, arms))
    for name in reversed(ODD_NAMES):
        page.goto(site.url)
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("h1")).to_have_text(name)
        assert page.title() == f"{name} · banditd"
    expect(page.locator("#winner")).to_contain_text(f"{arms[1]} won.")
    page.goto(site.url)
    page.get_by_role("searchbox").fill(MARKUP)
    expect(page.locator("tbody tr")).to_have_count(1)
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)


def test_the_security_policy_lets_no_inline_script_run(browser, site):
    with browser.new_page() as page:
        page.goto(site.url)
        page.evaluate("document.body.setAttribute('onclick', 'document.title = `ran`')")
        page.locator("h1").click()
        assert page.title() == "Experiments · banditd"


def test_search_text_focus_scroll_and_open_sections_survive_updates(page, site):
    page.clock.install()
    site.list(crowd(40) | {"other": experiment()})
    page.goto(site.url)
    page.locator("#pipeline summary").press("Enter")
    page.keyboard.press("/")
    page.keyboard.type("tst")
    expect(page.get_by_text("No experiment matches")).to_be_visible()
    for key in ("ArrowLeft", "ArrowLeft", "e"):
        page.keyboard.press(key)
    expect(page.locator("tbody tr")).to_have_count(40)
    search = page.get_by_role("searchbox")
    assert search.evaluate("field => [field.value, field.selectionStart]") == ["test", 2]

    link = page.get_by_role("link", name="test 20")
    link.focus()
    top = link.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    site.list(crowd(45))  # five rows arrive above
    next_update(page)
    expect(page.locator("tbody tr")).to_have_count(45)
    assert link.bounding_box()["y"] == pytest.approx(top, abs=2)

    site.list(dict(reversed(crowd(45).items())))  # and then every row moves
    next_update(page)
    expect(page.locator("tbody a")).to_have_text(list(crowd(45)))
    expect(link).to_be_focused()
    expect(search).to_have_value("test")
    expect(page.locator("#pipeline")).to_have_attribute("open", "")


def test_the_keyboard_reaches_the_terms_and_an_experiment(page, site):
    page.goto(site.url)
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_text("The reward given up against")).to_be_visible()
    for key in ("/", *["Tab"] * 7, "Enter"):  # past the order and the five states
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("checkout")


def test_it_says_when_updates_stop_or_are_paused_and_then_catches_up(page, site):
    page.clock.install()
    site.list({})
    page.goto(site.url)
    expect(page.get_by_text("No experiments yet")).to_be_visible()
    site.__exit__()
    next_update(page)
    expect(page.get_by_role("alert")).to_contain_text("Updates have stopped")
    site.list(crowd(1))
    site.__enter__()
    next_update(page)
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.get_by_role("alert")).to_be_hidden()

    page.get_by_role("button", name="Live").click()
    site.list(crowd(2))
    next_update(page)
    page.wait_for_timeout(300)
    expect(page.get_by_role("alert")).to_contain_text("Updates are paused")
    assert page.locator("tbody tr").count() == 1
    page.get_by_role("button", name="Paused").click()
    expect(page.locator("tbody tr")).to_have_count(2)


def test_3000_segments_are_searched_and_paged(page, site):
    segments = [
        SegmentStatus({"shop": f"shop{i}"}, dict.fromkeys("AB", SegmentArm(i, 0, 0, 0.5)))
        for i in range(3000)
    ]
    findings = SegmentFindings(("shop",), (), [])
    site.list({"checkout": experiment(segments=segments, segment_findings=findings)})
    page.goto(f"{site.url}experiment?name=checkout")
    rows = page.locator("#segments tbody tr")
    expect(rows.first).to_contain_text("shop2999")
    page.get_by_role("link", name="Next").click()
    expect(rows.first).to_contain_text("shop2979")
    page.get_by_role("searchbox").fill("shop123")
    expect(rows).to_have_count(11)


@pytest.mark.parametrize("width", [320, 820])
def test_long_names_and_large_figures_need_no_sideways_scrolling(page, site, width):
    site.feed(b_wins())
    long, real = "W" * 128, site.view.status.experiments["checkout"]
    arms = real.arms | {long: arm((12.5, -0.9, 1500), people=10**9)}
    site.list(
        {long: real, "checkout": replace(real, arms=arms, winner=long, metrics=quits(B=None))}
    )
    page.set_viewport_size({"width": width, "height": 700})
    for path in ("", "experiment?name=checkout", f"experiment?name={long}"):
        assert page.goto(site.url + path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_file_has_the_live_pages_report_and_follows_the_colour_scheme(page, site, tmp_path):
    site.feed(b_wins())
    page.goto(f"{site.url}experiment?name=checkout")
    served = page.locator("main section, main figure").all_inner_texts()
    file = tmp_path / "report.html"
    file.write_text(render_page(read_report(site.direct.config, "checkout")), encoding="utf-8")
    page.goto(file.as_uri())
    assert page.locator("main section, main figure").all_inner_texts() == served
    assert len(served) > 8
    red = "parseInt(getComputedStyle(document.body).backgroundColor.slice(4))"
    assert page.evaluate(red) > 200
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(red) < 50
