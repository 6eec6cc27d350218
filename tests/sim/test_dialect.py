import json

import msgspec
import pytest

from banditd_schemas.config import Config
from banditd_schemas.events import Conversion, Identify, Impression, Refund
from banditd_sim.live.dialect import Dialect

MAPPING = {
    "type": "event",
    "impressions": ["Viewed"],
    "unit_id": ["userId", "context.device"],
    "event_id": "header:id",
    "value": "properties.revenue",
}


def written(event, mapping):
    checkout = {"arms": ["A", "B"], "goal": "Ordered", "refunds": "Refunded"}
    settings = {
        "kafka": {"brokers": "unused", "topics": "events"},
        "redis": {"url": "redis://unused"},
        "events": mapping,
        "experiments": {"checkout": checkout},
    }
    value, headers = Dialect(msgspec.convert(settings, Config)).write(event)
    return json.loads(value), headers or {}


@pytest.mark.parametrize(
    ("event", "document", "headers"),
    [
        (
            Impression("checkout", "A", anonymous_id="d"),
            {"event": "Viewed", "experiment": "checkout", "arm": "A", "context": {"device": "d"}},
            {},
        ),
        (Identify("u", "d"), {"event": "identify", "userId": "u", "context": {"device": "d"}}, {}),
        (
            Conversion("checkout", "u", event_id=7),
            {"event": "Ordered", "experiment": "checkout", "userId": "u"},
            {"id": "7"},
        ),
        (
            Refund(1.5, "checkout"),
            {"event": "Refunded", "experiment": "checkout", "properties": {"revenue": 1.5}},
            {},
        ),
    ],
)
def test_each_field_goes_where_the_mapping_reads_it(event, document, headers):
    assert written(event, MAPPING) == (document, headers)


def test_a_refund_has_the_experiments_name_for_it_without_a_mapping_too():
    document, _ = written(Refund(1.5, "checkout", "u"), {})
    assert document == {"type": "Refunded", "experiment": "checkout", "unit_id": "u", "value": 1.5}


def test_a_path_may_have_quoted_keys_and_list_items():
    mapping = {"value": "items[1].price", "unit_id": 'properties."user.id"'}
    document, _ = written(Conversion("checkout", "u", value=2.5), mapping)
    assert document["items"] == [None, {"price": 2.5}]
    assert document["properties"] == {"user.id": "u"}
