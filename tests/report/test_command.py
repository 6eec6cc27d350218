import json
import re
import subprocess
import sys

import msgspec
import pytest
from typer.testing import CliRunner

from banditd.cli import app
from banditd.errors import UserError
from banditd.store.notices import set_notice
from tests.support.direct import HOUR, T0, Direct
from tests.support.model import conversion, event, impression

QUITS = {"quits": {"goal": "quit", "better": "lower", "guardrail": 0.1}}
RATES = {"A": (10, 2), "B": (20, 2), "C": (10, 15)}  # of 100 people: who converts, and who quits


def visits(hour):
    for arm, (converting, quitting) in RATES.items():
        for i in range(1000):
            unit, at = f"{hour}{arm}{i}", T0 + hour * HOUR
            yield impression(unit, arm, at)
            if i % 100 < converting:
                yield conversion(unit, at + 1)
            if i % 100 < quitting:
                yield event("quit", unit, at + 1)


@pytest.fixture
def direct(redis_url):
    experiments = {"checkout": {"arms": list(RATES), "metrics": QUITS}, "ad": {"arms": ["X", "Y"]}}
    return Direct(redis_url, experiments)


@pytest.fixture
def report(direct, tmp_path):
    file = tmp_path / "banditd.toml"
    file.write_bytes(msgspec.toml.encode(as_written(direct.config)))

    def run(*arguments):
        command = ["report", "-c", str(file), *map(str, arguments)]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout

    return run


def as_written(config):
    return {
        "namespace": config.namespace,
        "kafka": {"brokers": "unused", "topics": ["events"]},
        "redis": {"url": config.redis.url, "shards": config.redis.shards},
    }


def test_events_become_the_five_answers_in_each_form_with_redis_alone(direct, report, tmp_path):
    direct.feed([each for hour in range(3) for each in visits(hour)], T0 + 3 * HOUR)
    set_notice(direct.store, "history checkout", "checkout lacks its history.")
    set_notice(direct.store, "history ad", "ad lacks its history.")

    document = json.loads(report("checkout", "--json"))
    answers = {key: " ".join(each["sentences"]) for key, each in document["answers"].items()}
    assert answers["winner"] == "B won. C cannot win, having breached a guardrail."
    assert "B is better than A: +100.0%" in answers["lift"]
    assert "+100 conversions per 1,000 people" in answers["lift"]
    assert "C breached the guardrail of 10%: +650.0%" in answers["harm"]
    assert document["cautions"] == ["checkout lacks its history."]
    assert document["timeline"]["reward"]["B"][-1] == 600

    report("checkout", "--html", tmp_path / "report.html")
    page, printed = (tmp_path / "report.html").read_text(), report("checkout")
    page = re.sub("</?code>", "`", page)
    for sentence in (s for each in document["answers"].values() for s in each["sentences"]):
        assert sentence in printed
        assert sentence in page


def test_an_experiment_without_traffic_has_a_page_and_mistakes_are_named(report, tmp_path):
    report("ad", "--html", tmp_path / "ad.html")
    assert "nobody has been counted" in (tmp_path / "ad.html").read_text()
    for arguments, words in (
        (["chekout"], "no experiment 'chekout'"),
        (["ad", "--json", "--html", tmp_path / "both.html"], "not both"),
        (["ad", "--html", tmp_path / "missing" / "ad.html"], "cannot write .*No such file"),
    ):
        with pytest.raises(UserError, match=words):
            report(*arguments)


def test_a_report_for_the_terminal_loads_no_library_that_it_does_not_use(report, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "banditd", "report", "ad"]
    done = subprocess.run(
        [*command, "-c", tmp_path / "banditd.toml"], capture_output=True, text=True
    )
    assert "nobody has been counted" in done.stdout
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"confluent_kafka", "jinja2", "starlette"}
