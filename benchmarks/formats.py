"""Ways to write an event, each with the settings that read it."""

import io
import tomllib
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import fastavro
import msgspec

from banditd.policy.allocate import rfc3339
from banditd_sim.truth.scenario import load_scenario
from tests.support.registry import Registry

SEGMENTS = load_scenario("segments-same").declared
_ATTRIBUTES = [
    msgspec.json.encode(dict(zip(SEGMENTS, values, strict=True)))
    for values in product(*SEGMENTS.values())
]
_SEGMENT = tomllib.loads((Path(__file__).parents[1] / "examples/segment.toml").read_text())
_TRACK = b'{"type":"track","event":"%s","userId":"%s","anonymousId":null,"timestamp":"%s",'
_AVRO = {
    "type": "record",
    "name": "Event",
    "fields": [
        {"name": "type", "type": "string"},
        {"name": "experiment", "type": "string"},
        {"name": "arm", "type": ["null", "string"]},
        {"name": "unit_id", "type": "string"},
        {"name": "timestamp", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}
_PARSED_AVRO = fastavro.parse_schema(_AVRO)


def native(is_conversion, experiment, arm, unit_id, time_ms):
    if is_conversion:
        text = b'{"type":"conversion","experiment":"e%d","unit_id":"%s","timestamp":%d}'
        return text % (experiment, unit_id, time_ms)
    text = b'{"type":"impression","experiment":"e%d","arm":"a%d","unit_id":"%s","timestamp":%d}'
    return text % (experiment, arm, unit_id, time_ms)


def attributed(is_conversion, experiment, arm, unit_id, time_ms):
    text = native(is_conversion, experiment, arm, unit_id, time_ms)
    return text if is_conversion else b'%s,"attributes":%s}' % (text[:-1], _attributes(unit_id))


def _attributes(unit_id):
    return _ATTRIBUTES[int(unit_id[:6], 16) % len(_ATTRIBUTES)]


def segment(is_conversion, experiment, arm, unit_id, time_ms):
    name = b"Order Completed" if is_conversion else b"Experiment Viewed"
    head = _TRACK % (name, unit_id, rfc3339(time_ms).encode())
    if is_conversion:
        return head + b'"properties":{"revenue":25.5,"currency":"EUR"}}'
    return head + b'"properties":{"experiment_id":"e%d","variation_id":"a%d"}}' % (experiment, arm)


def avro(is_conversion, experiment, arm, unit_id, time_ms):
    record = {
        "type": "conversion" if is_conversion else "impression",
        "experiment": f"e{experiment}",
        "arm": None if is_conversion else f"a{arm}",
        "unit_id": unit_id.decode(),
        "timestamp": time_ms,
    }
    fastavro.schemaless_writer(payload := io.BytesIO(), _PARSED_AVRO, record)
    return b"\0\0\0\0\1" + payload.getvalue()


@contextmanager
def reading(encode, settings):
    """`settings`, with what banditd needs to read that format."""
    if encode is avro:
        with Registry() as registry:
            registry.add(1, _AVRO)
            yield settings | {"schema_registry": {"url": registry.url}}
    elif encode is segment:
        goals = {n: e | {"goal": "Order Completed"} for n, e in settings["experiments"].items()}
        yield settings | {"events": _SEGMENT["events"], "experiments": goals}
    else:
        yield settings
