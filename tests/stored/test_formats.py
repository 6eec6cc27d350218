"""What any release stored in Redis opens, whole, in this one."""

from itertools import count

import pytest
import redis

from banditd.commands.status import read_status
from banditd.experiments.catalog import unseen
from banditd.store.connection import FORMAT, Store
from banditd_sim.demo.process import free_port
from banditd_sim.demo.redis_server import RedisServer
from tests.stored.snapshot import FOLDER, load, open_snapshot, write
from tests.support.direct import DAY, T0
from tests.support.model import conversion, event, identify, impression, refund
from tests.support.oracle import observed

STORED = {
    ("checkout", "A"): (10, 3, 3),
    ("checkout", "B"): (10, 2, 2),
    ("revenue", "A"): (1, 1, 2.5),
    ("revenue", "B"): (1, 0, 0),
}
# Each joins something in the snapshot.
LATER = [
    impression(3, "B", T0 + 5),
    conversion(3, T0),
    identify("user", 7, T0 + 1),
    impression("user", "A", T0 + 2),
    conversion("user", T0 + 3),
    conversion("paid", T0, 2.5, "revenue"),
    refund("paid", T0 + 9, 1),
    event("sale", "shown", T0 + 9, value=8),
    impression("early", "B", T0, "revenue"),
]
JOINED = STORED | {
    ("checkout", "B"): (10, 3, 3),
    ("revenue", "A"): (1, 1, 1.5),
    ("revenue", "B"): (2, 2, 12),
}


class Killed(Exception):
    pass


@pytest.fixture
def stored(own, tmp_path, monkeypatch):
    """Loads a snapshot into an emptied Redis, and returns its URL."""
    monkeypatch.setattr("banditd.join.owner.now_ms", lambda: T0)
    url = own(RedisServer(tmp_path)).url
    client = redis.Redis.from_url(url)

    def loaded(version):
        path = FOLDER / f"format-{version}.json"
        if version == FORMAT and not path.exists():  # it is not released yet
            write(url, path := tmp_path / path.name)
        client.flushall()
        load(client, path)
        return url

    return loaded


def test_every_format_before_the_present_has_its_snapshot():
    assert all((FOLDER / f"format-{version}.json").exists() for version in range(1, FORMAT))


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("between", ["join", "take_over", "snapshot", "both"])
def test_a_stored_snapshot_opens_and_later_events_join_its_people(stored, version, between):
    direct = open_snapshot(stored(version))
    status = direct.status()
    assert direct.offset == 205
    assert observed(status).arms == STORED
    assert (status.events.rejected, status.events.waiting, status.notices) == (1, 1, ["a notice"])
    assert status.experiments["decided"].winner == "B"
    assert status.experiments["checkout"].arms["B"].weight == pytest.approx(0.75, abs=0.03)
    assert unseen(direct.catalog, direct.config.experiments) == {}

    for each in LATER:
        direct.feed([each])
        for step in ("snapshot", "take_over") if between == "both" else [between]:
            getattr(direct, step)()
    after = direct.status()
    assert observed(after).arms == JOINED
    assert (after.events.waiting, after.events.unmatched, after.events.refund) == (0, 0, 1)
    assert after.events.conversion == status.events.conversion + 3
    assert after.experiments["checkout"].switched == 1


def test_a_conversion_that_format_1_counted_is_a_resend_though_it_has_an_event_id(stored):
    direct = open_snapshot(stored(1))
    direct.feed([event("sale", "paid", T0, value=2.5, event_id="first")])
    assert observed(direct.status()).arms == STORED
    direct.take_over().feed([event("sale", "paid", T0 + 1, value=2.5, event_id="second")])
    assert observed(direct.status()).arms["revenue", "A"] == (1, 1, 5)


def test_the_tables_of_format_1_go_in_the_end_and_no_count_changes(stored, monkeypatch):
    direct = open_snapshot(stored(1)).feed(LATER).snapshot()
    before = observed(direct.status())
    for days, kept in ((43, True), (46, False)):
        monkeypatch.setattr("banditd.join.owner.now_ms", lambda days=days: T0 + days * DAY)
        direct.wait_until(T0 + days * DAY).take_over().snapshot()
        assert bool(direct.store.one("KEYS", "*:units:*")) == kept
        assert observed(direct.status()) == before
    assert direct.store.one("KEYS", "*:deadlines") == direct.store.one("KEYS", "*:ledger:*") == []
    assert direct.status().events.waiting == 0


def test_the_migration_may_be_killed_at_any_write(stored, monkeypatch):
    def migrate(url):
        direct = open_snapshot(url).snapshot()
        return direct.feed(LATER[direct.offset - 205 :]).snapshot()

    whole = migrate(stored(1))
    expected, run = whole.status().events, Store.run

    def dying(store, commands):
        replies = []
        for command in commands:
            if command[0] == "EVAL" and next(writes_left) == 0:
                raise Killed
            replies += run(store, [command])
        return replies

    for last in count():
        url, writes_left = stored(1), count(last, -1)
        try:
            with monkeypatch.context() as patch:
                patch.setattr(Store, "run", dying)
                migrate(url)
            break
        except Killed:
            meanwhile = observed(read_status(whole.store)).arms
        assert all(meanwhile[arm] in (STORED[arm], JOINED[arm]) for arm in STORED)
        status = migrate(url).status()
        assert (observed(status).arms, status.events) == (JOINED, expected)
    assert last > 20


def test_a_newer_format_is_refused_and_left_as_it_is(rig):
    state = Store(rig.config).key(0, "state")
    rig.redis.hset(state, mapping={"format": FORMAT + 1, "revision": 1})
    rig.settings["http"] = {"port": free_port()}
    done = rig.command("run")
    assert done.returncode == 1
    assert "upgrade banditd" in done.stderr
    assert rig.redis.keys(f"{rig.namespace}:*") == [state.encode()]
