"""Experiments that begin while others run, end by themselves, and are archived."""

import json
from datetime import UTC, datetime

import msgspec
import pytest

from banditd.errors import UserError
from banditd.experiments.catalog import Catalog, applying, resuming
from banditd.experiments.merging import merged
from banditd.store.catalog import change_catalog
from banditd.store.connection import Store
from banditd.store.progress import read_progress
from banditd_schemas.experiment import Experiment
from tests.support.direct import DAY, HOUR, T0
from tests.support.model import conversion, impression
from tests.support.rig import eventually, traffic

LAPSING = "from banditd.experiments import entry; entry.LISTED_AFTER_ARCHIVING_MS = 6000"


def defined(**keys):
    return msgspec.convert({"arms": ["A", "B"]} | keys, Experiment)


def test_ends_is_a_time_or_a_duration_from_the_start():
    noon = datetime.fromtimestamp(T0 / 1000 + 12 * 3600, UTC)
    for ends in (noon, noon.isoformat(), "12h"):
        assert defined(ends=ends, policy="fixed").ends_ms(T0) == T0 + 12 * HOUR
    assert defined(ends="1h", starts=noon).ends_ms(T0) == T0 + 13 * HOUR
    for bad in ("soon", "2026-01-01T00:00:00", 5, "0s", "999999999w"):
        with pytest.raises(msgspec.ValidationError, match="ends: must be"):
            defined(ends=bad)


def test_an_edit_does_not_restart_the_duration_and_what_has_ended_is_not_resumed():
    catalog = Catalog().updated(applying(Catalog(), {"e": defined(ends="1h")}), T0)
    edited = applying(catalog, {"e": defined(ends="2h", floor=0.5)})
    entry = catalog.updated(edited, T0 + HOUR).find("e")
    assert entry.ends_ms == T0 + 2 * HOUR
    with pytest.raises(UserError, match="ends: has passed"):
        resuming(entry, T0 + 3 * HOUR)


def test_an_entry_that_has_lapsed_stays_out_and_keeps_its_number():
    catalog = Catalog().updated(applying(Catalog(), {"e": defined()}), T0)
    catalog = catalog.updated([msgspec.structs.replace(catalog.find("e"), archived_ms=T0)], T0)
    later = catalog.without(catalog.archived, T0 + 8 * DAY)
    assert merged(later, catalog.archived) is later
    assert later.updated(applying(later, {"f": defined()}), T0 + 9 * DAY).find("f").number == 2


def test_an_experiment_ends_is_archived_and_its_result_outlasts_the_catalog_and_redis(rig):
    rig.start(prelude=LAPSING)
    rig.settled()
    definition = {"arms": ["A", "B"], "policy": "fixed", "ends": "3s", "window": "2s"}
    rig.settings["experiments"]["headline"] = definition
    store, replica = Store(rig.config), rig.replicas[0]
    change_catalog(store, Catalog(), lambda now: applying(now, rig.config.experiments))
    rig.send(impression(i, "AB"[i % 2], experiment="headline") for i in range(400))
    rig.send(conversion(i, experiment="headline") for i in range(1, 100, 2))

    eventually(lambda: rig.latest_on_topic("headline")["archived"])
    result = json.loads(replica.get("/v1/status"))["experiments"]["headline"]
    assert (result["state"], result["winner"]) == ("archived", "B")
    assert [(a["impressions"], a["conversions"]) for a in result["arms"].values()] == [
        (200, 0),
        (200, 50),
    ]
    assert b"headline" not in replica.get("/metrics")
    assert rig.redis.keys(f"{rig.namespace}:*:counts:*") == []

    eventually(lambda: "headline" not in rig.catalog().entries)
    eventually(lambda: b"headline" not in replica.get(f"/api/features/{rig.namespace}"))
    replica.stop()
    rig.redis.delete(*rig.redis.keys(f"{rig.namespace}:*"))
    rig.start(prelude=LAPSING)  # with the experiment in its file
    assert rig.settled().experiments.keys() == {"checkout"}
    assert rig.allocation("headline")["weights"] == {"A": 0, "B": 1}
    assert "B won" in rig.command("report", "headline").stdout
    assert '"B",200,50' in rig.command("export", "headline", "--by", "day").stdout
    assert "Traceback" not in rig.logs()


def test_new_experiments_count_their_first_events_while_the_consumer_stays_in_place(rig):
    rig.settings["redis"]["shards"] = 2
    rig.start()
    store, catalog = Store(rig.config), Catalog()
    with rig.under_load():
        rig.counts_on()
        resumptions = rig.logs().count("resuming")
        for name in (f"new{i}" for i in range(12)):
            rig.settings["experiments"][name] = {"arms": ["A", "B", "C"]}
            catalog = change_catalog(
                store, catalog, lambda now: applying(now, rig.config.experiments)
            )
            rig.send_tallied(traffic(50, [name]))
            eventually(lambda name=name: rig.replicas[0].get(f"/v1/allocations/{name}"))
    eventually(lambda: not any(progress.history for progress, _ in read_progress(store)))
    rig.assert_exact()
    assert rig.logs().count("resuming") == resumptions
