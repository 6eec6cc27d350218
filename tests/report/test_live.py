import dataclasses
import re
import signal
import time

import pytest
from msgspec.structs import replace

from banditd.commands import pages
from banditd.store import catalog
from banditd_sim.demo.redis_server import RedisServer
from tests.report.site import Site, visits
from tests.report.statuses import arm, experiment

TWO = {"checkout": {"arms": ["A", "B"]}, "ad": {"arms": ["A", "B"]}}
B_WINS = [e for h in range(3) for e in visits("checkout", h, {"A": (300, 10), "B": (300, 30)})]


@pytest.fixture
def site(own, redis_url, monkeypatch):
    monkeypatch.setattr(pages, "_REUSE_S", 0)
    return own(Site(redis_url, TWO))


def names(response):
    return re.findall(r'id="row-(.*?)"', response.text)


def test_thousands_of_experiments_are_searched_filtered_sorted_and_paged(site):
    archived = experiment(state="archived", winner="B")
    many = {f"test{i}": archived if i % 3 else experiment() for i in range(3000)}
    many["test3"] = experiment({"A": arm(), "Große Schrift": arm(people=50_000)})
    site.list(many)
    assert names(site.get()) == [f"test{i}" for i in range(2997, 2847, -3)]
    assert names(site.get(state="archived", page=2))[0] == "test2924"
    assert names(site.get(page=999))[-1] == "test1"
    assert names(site.get(q="schrift GROSSE")) == ["test3"]
    assert names(site.get(sort="people"))[0] == "test3"
    assert names(site.get(q="test299", state="running", sort="name")) == [
        f"test{i}" for i in (2991, 2994, 2997)
    ]
    assert "No experiment matches" in site.get(q="none such").text


def test_bad_addresses_are_named(site):
    for key, value in (("page", "0"), ("page", "²"), ("state", "over"), ("sort", "luck")):
        response = site.get(**{key: value})
        assert (response.code, f"{key} must be" in response.text) == (400, True)
    assert site.get("experiment", name="chekout").code == 404


def test_the_list_says_when_it_is_empty_and_when_counting_is_behind(site):
    site.list({})
    text = site.get().text
    assert "No experiments yet" in text
    assert "Up to date" in text
    site.view = dataclasses.replace(site.view, counted_s=time.monotonic() - 310)
    assert "Counting is 5 minutes behind" in site.get().text


@pytest.mark.parametrize("lapse", [False, True])
def test_an_experiment_that_is_over_keeps_its_page_and_plots(site, lapse):
    site.feed(B_WINS)
    site.archive("checkout", lapse)
    assert ("checkout" in names(site.get())) != lapse
    text = site.get("experiment", name="checkout").text
    for words in ("B won.", "Everybody gets <bdi>B", "Share of traffic", "Regret so far"):
        assert words in text


def test_looking_again_reads_only_what_changed(site, monkeypatch):
    calls = []

    def note(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: calls.append(name) or real(*given))

    site.feed(B_WINS)
    site.get("experiment", name="checkout")
    paused = replace(site.direct.catalog.find("ad"), paused=True)
    catalog.change_catalog(site.direct.store, site.direct.catalog, lambda _: [paused])
    note(pages, "read_timeline")
    note(catalog, "decode_catalog")
    site.get("experiment", name="checkout")
    assert calls == []
    site.direct.feed(list(visits("checkout", 4, {"B": (10, 0)})))
    site.get("experiment", name="checkout")
    assert calls.count("read_timeline") == 1


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL])
def test_without_redis_the_pages_show_what_the_view_has(own, tmp_path, monkeypatch, fault):
    server = own(RedisServer(tmp_path))
    site = own(Site(server.url, TWO))
    site.feed(B_WINS)
    assert "Redis is slow" not in site.get("experiment", name="checkout").text
    monkeypatch.setattr(pages, "_REUSE_S", 0)
    monkeypatch.setattr(pages, "_PATIENCE_S", 0.05)
    server.child.send_signal(fault)
    try:
        assert names(site.get()) == ["ad", "checkout"]
        seen = site.get("experiment", name="checkout").text
        for words in ("B won.", "Regret so far", "the last that could be read"):
            assert words in seen
        assert "nobody has been counted" in site.get("experiment", name="ad").text
        assert site.get("experiment", name="long-gone").code == 503
    finally:
        server.child.kill()
