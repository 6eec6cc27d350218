"""Past a limit, the refusal is clear, and needs little memory and processor time."""

import resource
import socket
from urllib.parse import quote, urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from banditd.clock import now_ms
from banditd_schemas import limits
from tests.support.direct import DAY, T0, Direct
from tests.support.model import conversion, impression
from tests.support.rig import eventually, run_command, traffic

CAPS = {resource.RLIMIT_DATA: 1 << 30, resource.RLIMIT_CPU: 20}
BASE = '[kafka]\nbrokers = "unused"\ntopics = "events"\n[redis]\nurl = "redis://unused"\n'


def nested(depth):
    event = '{"type":"impression","experiment":"checkout","arm":"A","unit_id":"deep","x":%s}'
    return event % ("[" * depth + "]" * depth)


def test_records_at_each_limit_count_and_those_past_it_are_rejected(rig):
    replica = rig.start()
    for kind, cap in CAPS.items():
        resource.prlimit(replica.child.pid, kind, (cap, cap))
    longest = "é" * limits.MAX_UNIT_ID_CHARACTERS
    rig.send([impression(longest), impression(longest + "x"), nested(500), nested(400_000)])
    rig.producer = rig.new_producer(**{"compression.type": "lz4"})
    rig.send([impression(n) | {"x": "x" * (limits.MAX_RECORD_BYTES + n)} for n in (-200, 0)])
    today_ms = now_ms() // DAY * DAY
    rig.send([conversion("flooded", today_ms + i) for i in range(20_000)])
    status = rig.settled()
    assert (status.events.impression, status.events.waiting) == (3, 10_000)
    assert status.events.excess == 10_000
    rejected = {reason: count for reason, count in status.rejected_by_reason.items() if count}
    assert rejected == {"bad_unit_id": 1, "too_deep": 1, "too_large": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"[experiments.e]\narms = {[str(i) for i in range(501)]}", "2 to 500 names"),
        ("".join(f"experiments.e{i}.arms = ['A', 'B']\n" for i in range(10_001)), "up to 10000"),
        ("x = " + "[" * 1_000_000, "not valid TOML"),
        ("x" + ".x" * 200_000 + " = 1", "too deep"),
        ("#" * (limits.MAX_FILE_BYTES + 1), "larger than 16 MiB"),
        (f"[experiments.{'e' * 129}]\narms = ['A', 'B']", "1 to 128 printable"),
        ('[experiments.e]\narms = ["A", "two\\nlines"]', "printable"),
        ('[experiments."\\u001b[31m"]\narms = ["A", "B"]', "printable"),
        ('[experiments."{slot}"]\narms = ["A", "B"]', "no braces"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_past_a_limit_is_refused(tmp_path, text, message):
    def cap():
        for kind, limit in CAPS.items():
            resource.setrlimit(kind, (limit, limit))

    (tmp_path / "c.toml").write_text(BASE + text if text.startswith("[") else f"{text}\n{BASE}")
    done = run_command("banditd", "check", "--config", tmp_path / "c.toml", preexec_fn=cap)
    (line,) = done.stderr.splitlines()
    assert message in line
    assert line.isprintable()


def test_a_purchase_that_a_thousand_experiments_share_is_stored_in_under_a_kilobyte(redis_url):
    direct = Direct(redis_url, {f"e{i}": {"arms": ["A", "B"], "goal": "sale"} for i in range(1000)})
    direct.feed([impression(i, experiment=f"e{i}") for i in range(1000)])
    before = direct.stored_bytes()
    direct.feed([{"type": "sale", "unit_id": 7}])
    assert 0 < direct.stored_bytes() - before < 1000
    direct.feed([{"type": "sale", "unit_id": "stranger"}])
    assert direct.stored_bytes() - before < 2000
    status = direct.status()
    assert status.experiments["e7"].arms["A"].conversions == 1
    assert (status.events.conversion, status.events.waiting) == (1, 1)


@pytest.mark.parametrize("impression_first", [True, False])
def test_one_id_s_conversions_past_the_daily_limit_are_excess_and_are_not_kept(
    redis_url, impression_first
):
    direct = Direct(redis_url, {"checkout": {"arms": ["A", "B"], "reward": "count"}})
    flood = [conversion("u", T0 + i) for i in range(12_000)]
    batches = [[impression("u", at=T0)], flood[6000:], flood[:6000]]
    for batch in batches if impression_first else batches[::-1]:
        direct.feed(batch)
    status = direct.feed([conversion("u", T0 + DAY)], T0 + DAY).snapshot().status()
    assert status.experiments["checkout"].arms["A"].reward == 10_001
    assert (status.events.conversion, status.events.excess) == (10_001, 2000)
    assert direct.remembered() == 10_002


def test_awkward_names_stay_text_everywhere(rig):
    name, arms = "a/b?\"c\" 'd' \\n [red]e[/] %s #", ['{"x"}', "[bold]:smile:", "=1+1"]
    rig.settings["experiments"] = {name: {"arms": arms}}
    replica = rig.start()
    rig.send([impression(arm, arm, experiment=name) for arm in [*arms, "\x1b[2J\nforged"]])
    eventually(lambda: replica.status().events.impression == 3)
    assert list(rig.allocation(name)["weights"]) == arms
    assert b'"weights"' in replica.get(f"/v1/allocations/{quote(name, safe='')}")
    families = text_string_to_metric_families(replica.get("/metrics").decode())
    (weights,) = (family for family in families if family.name == "banditd_arm_weight")
    assert [s.labels for s in weights.samples] == [{"experiment": name, "arm": a} for a in arms]
    printed = rig.command("status").stdout
    assert all(text in printed for text in (name, *arms))
    assert "\x1b" not in rig.command("check").stdout + rig.logs()


def test_slow_and_oversized_requests_are_dropped_and_stall_nothing(own, rig):
    replica = rig.start()

    def begin_request():
        connection = own(socket.create_connection(("127.0.0.1", urlsplit(replica.url).port), 30))
        connection.sendall(b"GET /v1/status HTTP/1.1\r\nX-Slow: ")
        return connection

    slow = [begin_request() for _ in range(200)]
    with pytest.raises(ConnectionError):
        begin_request().sendall(b"x" * (64 << 20))
    rig.send_tallied(traffic(1000))
    rig.assert_exact()
    assert replica.status().experiments
    assert all(connection.recv(1) == b"" for connection in slow)
