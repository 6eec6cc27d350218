import json
import time
from datetime import UTC, datetime

import pytest

from tests.support.direct import T0, Direct, messages
from tests.support.model import conversion, impression
from tests.support.oracle import observed
from tests.support.registry import Registry, framed
from tests.support.rig import eventually

ARM = {"type": "enum", "name": "Arm", "symbols": ["A", "B", "C"]}


def schema(arm=ARM):
    fields = [{"name": name, "type": "string"} for name in ("type", "experiment", "unit_id")]
    fields.append({"name": "arm", "type": ["null", arm], "default": None})
    time = {"type": "long", "logicalType": "timestamp-micros"}
    fields.append({"name": "timestamp", "type": ["null", time], "default": None})
    return {"type": "record", "name": "Event", "fields": fields}


@pytest.fixture
def registry():
    with Registry() as server:
        server.add(1, schema())
        yield server


def test_avro_and_json_share_a_topic_and_only_bad_records_are_rejected(redis_url, registry):
    registry.add(2, {}, schemaType="JSON")
    registry.add(3, schema("Arm"), references=[{"name": "Arm", "subject": "arm", "version": 1}])
    arm = {"subject": "arm", "version": 1, "id": 9, "schema": json.dumps(ARM)}
    registry.documents["/subjects/arm/versions/1"] = arm
    shown = framed(1, schema(), impression("u", "B", datetime(2026, 1, 1, 0, 0, 1, tzinfo=UTC)))
    records = [
        shown,
        b"\0\0\0\0\2" + json.dumps(conversion("u", T0 + 2000)).encode(),
        framed(3, schema(), impression("v", "C")),
        framed(4, schema(), impression("w")),
        shown[:12],
    ]
    direct = Direct(redis_url, schema_registry={"url": registry.url})
    assert direct.reader.read(messages([shown])).rows.impressions.time_ms[0] == T0 + 1000
    status = direct.feed(records).status()
    assert observed(status).arms == {("checkout", "B"): (1, 1, 1), ("checkout", "C"): (1, 0, 0)}
    assert (status.rejected_by_reason["unknown_schema"], status.events.rejected) == (1, 2)


def test_a_registry_outage_holds_records_and_dead_letters_none(rig, registry):
    rig.settings["schema_registry"] = {"url": registry.url}
    registry.failing_with = 503
    rig.start()
    rig.send([framed(1, schema(), impression(f"u{i}")) for i in range(100)])
    for failure in (503, 401, 404):
        registry.failing_with = failure
        eventually(lambda failure=failure: f"schema registry: HTTP {failure}" in rig.logs())
    time.sleep(0.5)
    assert rig.status().events.impression == 0
    registry.failing_with = None
    events = rig.settled().events
    assert (events.impression, events.rejected) == (100, 0)
    assert rig.read_topic(rig.config.dead_letters_topic) == []
