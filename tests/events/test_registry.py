"""Records that Confluent's own serializers wrote, read through a stand-in for the registry."""

import json
import random
import sys
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from confluent_kafka import Message
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.types import decimal_pb2
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pool, struct_pb2, text_format, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass
from google.type import money_pb2

from banditd.errors import Unavailable
from banditd.events.registry import Registry
from banditd_schemas.config import SchemaRegistry
from banditd_schemas.limits import MAX_RECORD_BYTES
from tests.support import registry as stand_in
from tests.support.direct import T0, Direct, messages

BIG = 2**63 - 1
WHEN = datetime(2026, 1, 1, 0, 0, 1, tzinfo=UTC)
IN_HEADER = {"schema.id.serializer": header_schema_id_serializer}
FRAMINGS = pytest.mark.parametrize("framing", [{}, IN_HEADER], ids=["prefix", "header"])


def proto(text, *imports):
    file = text_format.Parse(f'syntax: "proto3" package: "shop" {text}', FileDescriptorProto())
    file.dependency.extend(each.name for each in imports)
    return descriptor_pool.Default().AddSerializedFile(file.SerializeToString())


COMMON = proto("""name: "shop/common.proto"
enum_type { name: "Arm" value { name: "A" number: 0 } value { name: "B" number: 1 } }
message_type { name: "User" field { name: "id" number: 1 type: TYPE_INT64 } }""")
EVENTS = proto(
    """name: "shop/events.proto"
message_type { name: "Impression"
  field { name: "experiment" number: 1 type: TYPE_STRING }
  field { name: "arm" number: 2 type_name: "Arm" }
  field { name: "user" number: 3 type_name: "User" }
  field { name: "timestamp" number: 4 type_name: "google.protobuf.Timestamp" } }
message_type { name: "Conversion"
  field { name: "user" number: 1 type_name: "User" }
  field { name: "value" number: 2 type: TYPE_DOUBLE }
  nested_type { name: "Note" field { name: "type" number: 1 type: TYPE_STRING } } }
message_type { name: "Order"
  field { name: "tip" number: 1 type_name: "google.protobuf.DoubleValue" }
  field { name: "extra" number: 2 type_name: "google.protobuf.Struct" }
  field { name: "total" number: 3 type_name: "confluent.type.Decimal" }
  field { name: "price" number: 4 type_name: "google.type.Money" }
  field { name: "parts" number: 5 type_name: "Order" label: LABEL_REPEATED }
  field { name: "arms" number: 6 type_name: "ArmsEntry" label: LABEL_REPEATED }
  field { name: "card" number: 7 type: TYPE_INT32 oneof_index: 0 }
  field { name: "cash" number: 8 type: TYPE_BOOL oneof_index: 0 }
  field { name: "seats" number: 9 type: TYPE_INT32 oneof_index: 1 proto3_optional: true }
  oneof_decl { name: "payment" } oneof_decl { name: "_seats" }
  nested_type { name: "ArmsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_INT32 }
    field { name: "value" number: 2 type_name: "Arm" } } }""",
    COMMON,
    *(m.DESCRIPTOR for m in (timestamp_pb2, wrappers_pb2, struct_pb2, decimal_pb2, money_pb2)),
)
Impression, Conversion, Order = (
    GetMessageClass(EVENTS.message_types_by_name[name])
    for name in ("Impression", "Conversion", "Order")
)


def record_type(name, /, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


PLAIN = record_type("Event", type="string", unit_id="string", value="long")


def plain(number=0):
    return {"type": "conversion", "unit_id": f"u{number}", "value": number}


class Topic:
    """Writes as a producer does, and reads as the daemon does."""

    def __init__(self, server):
        self.server = server
        self.client = SchemaRegistryClient({"url": server.url})
        self.registry = Registry(SchemaRegistry(url=server.url))

    def avro(self, schema, event, framing=(), references=()):
        schema = Schema(json.dumps(schema), "AVRO", list(references))
        return self._write(AvroSerializer(self.client, schema, conf=self._conf(framing)), event)

    def protobuf(self, event, framing=()):
        return self._write(ProtobufSerializer(type(event), self.client, self._conf(framing)), event)

    def reference(self, schema, references=()):
        name = schema["name"]
        self.client.register_schema(name, Schema(json.dumps(schema), "AVRO", list(references)))
        return SchemaReference(name, name, 1)

    def read(self, *records):
        """A fault shows as its reason."""
        records = [r if isinstance(r, Message) else messages([r])[0] for r in records]
        results = self.registry.decode(records, faults := {})
        assert all(results[position] is None for position in faults)
        return [faults[i].reason if i in faults else result for i, result in enumerate(results)]

    def _conf(self, framing):
        return {"subject.name.strategy": topic_subject_name_strategy, **dict(framing)}

    def _write(self, serializer, event):
        value = serializer(event, SerializationContext("events", "value", headers := []))
        return Message(topic="events", value=value, headers=headers or None, timestamp=(1, T0))


@pytest.fixture
def topic():
    with stand_in.Registry() as server:
        yield Topic(server)


@FRAMINGS
def test_protobuf_types_share_a_topic_and_are_named_unless_they_name_themselves(topic, framing):
    shown = Impression(experiment="checkout", arm="B", user={"id": BIG}, timestamp=WHEN)
    events = [shown, Conversion(user={"id": -BIG}, value=2.5), Conversion.Note(type="mine")]
    assert topic.read(*(topic.protobuf(event, framing) for event in events)) == [
        {
            "type": "Impression",
            "experiment": "checkout",
            "arm": "B",
            "user": {"id": BIG},
            "timestamp": (T0 + 1000) * 1000,
        },
        {"type": "Conversion", "user": {"id": -BIG}, "value": 2.5},
        {"type": "mine"},
    ]


@FRAMINGS
def test_proto3_zeros_are_values_and_unset_messages_are_absent(topic, framing):
    assert topic.read(*(topic.protobuf(kind(), framing) for kind in (Impression, Conversion))) == [
        {"type": "Impression", "experiment": "", "arm": "A", "user": None, "timestamp": None},
        {"type": "Conversion", "user": None, "value": 0},
    ]


def test_protobuf_well_known_types_maps_and_oneofs_read_as_plain_values(topic):
    order = Order(
        tip={"value": 0},
        total={"value": (-1999).to_bytes(2, signed=True), "scale": 2},
        price={"currency_code": "EUR", "units": 3, "nanos": 500_000_000},
        parts=[Order()],
        arms={1: 0, 2: 7},
        card=0,
        seats=0,
    )
    order.extra.update({"plan": "pro", "tags": [1, None], "deep": {"on": True}})
    unset = dict.fromkeys(["tip", "extra", "total", "price", "card", "cash", "seats", "payment"])
    assert topic.read(topic.protobuf(order))[0] == {
        "type": "Order",
        "tip": 0,
        "extra": {"plan": "pro", "tags": [1, None], "deep": {"on": True}},
        "total": Decimal("-19.99"),
        "price": {"currency_code": "EUR", "units": 3, "nanos": 500_000_000, "amount": 3.5},
        "parts": [unset | {"parts": [], "arms": {}}],
        "arms": {"1": "A", "2": 7},
        "payment": "card",
        "card": 0,
        "cash": None,
        "seats": 0,
    }


def test_protobuf_fields_that_nothing_reads_are_left_out(topic):
    topic.registry = Registry(SchemaRegistry(url=topic.server.url), frozenset({"type", "user"}))
    record = topic.protobuf(Conversion(user={"id": 1}, value=2))
    assert topic.read(record) == [{"type": "Conversion", "user": {"id": 1}}]


def test_a_damaged_protobuf_record_is_rejected_alone(topic):
    good = topic.protobuf(Impression(experiment="checkout")).value()
    frame = good[:5]
    bad = [good[:-1], frame, frame + b"\2\x40", frame + b"\2\1", frame + b"\xff" * 100_000]
    first, *rest, last = topic.read(good, *bad, good)
    assert first["experiment"] == last["experiment"] == "checkout"
    assert rest == ["malformed"] * len(bad)


@FRAMINGS
def test_an_avro_union_of_references_gives_the_records_name_as_type(topic, framing):
    user = topic.reference(record_type("shop.User", id="long"))
    seen = topic.reference(record_type("shop.Seen", user="shop.User"), [user])
    paid = topic.reference(record_type("shop.Paid", user=["null", "shop.User"]), [user])
    typed = topic.reference(record_type("shop.Typed", type="string"))
    union, who = ["shop.Seen", "shop.Paid", "shop.Typed"], {"user": {"id": BIG}}
    events = [("shop.Paid", who), ("shop.Seen", who), ("shop.Typed", {"type": "mine"})]
    records = [topic.avro(union, event, framing, [seen, paid, typed]) for event in events]
    assert topic.read(*records) == [who | {"type": "Paid"}, who | {"type": "Seen"}, events[2][1]]


def test_avro_logical_types_keep_their_values(topic):
    schema = record_type(
        "Paid",
        total={"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2},
        id={"type": "string", "logicalType": "uuid"},
        at=["null", {"type": "long", "logicalType": "timestamp-micros"}],
        expires={"type": "long", "logicalType": "timestamp-millis"},
    )
    event = {"total": Decimal("-19.99"), "id": str(UUID(int=7)), "at": WHEN, "expires": BIG}
    expected = event | {"type": "Paid", "at": (T0 + 1000) * 1000}
    assert topic.read(topic.avro(schema, event)) == [expected]


def test_an_avro_logical_type_beside_a_fields_name_does_not_spoil_the_schema(topic):
    *others, last = PLAIN["fields"]
    topic.server.add(1, PLAIN | {"fields": [*others, last | {"logicalType": "timestamp-millis"}]})
    assert topic.read(stand_in.framed(1, PLAIN, plain())) == [plain()]


@pytest.mark.parametrize("text", ["6D92078A-8246-4BA4-AE5B-76104861E7DC", ""])
def test_an_avro_uuid_is_its_text_as_it_would_be_in_json(topic, text):
    topic.server.add(1, record_type("Seen", id={"type": "string", "logicalType": "uuid"}))
    record = stand_in.framed(1, record_type("Seen", id="string"), {"id": text})
    assert topic.read(record) == [{"type": "Seen", "id": text}]


@pytest.mark.parametrize("in_union", [False, True])
def test_skipping_avro_fields_leaves_the_others_exact(topic, in_union):
    keys = frozenset({"type", "id", "after", "total", "either"})
    topic.registry = Registry(SchemaRegistry(url=topic.server.url), keys)
    money = {"type": "fixed", "name": "Money", "size": 4, "logicalType": "decimal"}
    unread = {f"unread{number}": "string" for number in range(20)}
    schema = record_type(
        "shop.Wide",
        before=["null", record_type("Row", n="int", next=["null", "Row"])],
        **unread,
        id=["double", "long"],
        after={"type": "array", "items": "Row"},
        total=money | {"precision": 8, "scale": 2},
        either=[record_type("old.Same", n="int"), record_type("new.Same", n="int", m="int")],
    )
    rows = [{"n": 1, "next": {"n": 2, "next": None}}]
    kept = {"id": BIG, "after": rows, "total": Decimal("1.50"), "either": {"n": 1, "m": 2}}
    event = kept | unread | {"before": None, "id": ("long", BIG)}
    topic.server.add(1, schema := [PLAIN, schema] if in_union else schema)
    value, expected = stand_in.framed(1, schema, event), kept | {"type": "Wide"}
    assert topic.read(value, value[:30], value) == [expected, "malformed", expected]


def test_a_debezium_envelope_reads_with_its_decimals(topic):
    name = "io.debezium.data.VariableScaleDecimal"
    number = record_type(name, scale="int", value="bytes") | {"connect.name": name}
    row = record_type("Value", id="long", total=number, tax=["null", name])
    envelope = record_type("Envelope", before=["null", row], after=["null", "Value"], op="string")
    envelope["namespace"] = "db.public.orders"
    after = {"id": BIG, "total": {"scale": 2, "value": b"\7\xcf"}}
    after["tax"] = {"scale": 1, "value": b"\xff"}
    record = topic.avro(envelope, {"before": None, "after": after, "op": "c"})
    after |= {"total": Decimal("19.99"), "tax": Decimal("-0.1")}
    expected = {"type": "Envelope", "before": None, "after": after, "op": "c"}
    assert topic.read(record, None) == [expected, None]


def test_an_avro_default_of_the_wrong_type_does_not_spoil_the_schema(topic):
    fields = [each | {"default": None} for each in PLAIN["fields"]]
    topic.server.add(1, PLAIN | {"fields": fields})
    assert topic.read(stand_in.framed(1, PLAIN, plain())) == [plain()]


def test_damaged_avro_records_never_change_their_neighbours(topic):
    topic.server.add(1, PLAIN)
    values = [stand_in.framed(1, PLAIN, plain(number)) for number in range(200)]
    expected, rng = list(map(plain, range(200))), random.Random(1)
    for position in rng.sample(range(200), 40):
        cut = values[position][: rng.randrange(5, len(values[position]))]
        values[position] = rng.choice([cut, values[position] + b"\0"])
        expected[position] = "malformed"
    assert topic.read(*values) == expected


def test_two_avro_records_whose_damage_cancels_out_are_both_rejected(topic):
    topic.server.add(1, PLAIN)
    whole = stand_in.framed(1, PLAIN, plain())
    assert topic.read(whole[:-1], whole[:5] + b"\2" + whole[5:]) == ["malformed"] * 2


def test_an_endlessly_nested_avro_record_is_rejected_alone(topic):
    topic.server.add(1, record_type("Node", next=["null", "Node"]))
    frame = b"\0\0\0\0\1"
    results = topic.read(frame + b"\2" * 500_000 + b"\0", frame + b"\0")
    assert results == ["malformed", {"type": "Node", "next": None}]


def test_json_and_text_come_out_without_their_framing(topic):
    topic.server.add(1, {}, schemaType="JSON")
    topic.server.add(2, "string")
    text = b'{"type":"page"}'
    headed = Message(topic="events", value=text, headers=[("__value_schema_id", b"\0\0\0\0\1")])
    records = [b"\0\0\0\0\1" + text, headed, text, stand_in.framed(2, "string", text.decode())]
    assert topic.read(*records, b"a\tb", b"") == [text] * 4 + [b"a\tb", b""]


def test_an_id_is_looked_up_in_the_context_of_each_topic(topic):
    for name in ("first", "second"):
        topic.server.add(1, record_type(name, n="int"), subject=f"{name}-value")
    records = [Message(topic=name, value=b"\0\0\0\0\1\2") for name in ("first", "second")]
    assert topic.read(*records) == [{"type": "first", "n": 1}, {"type": "second", "n": 1}]


@pytest.mark.parametrize("has_guids", [True, False])
def test_bad_frames_and_unknown_schemas_are_rejected_and_not_asked_for_each_time(topic, has_guids):
    topic.server.has_guids = has_guids
    topic.server.add(2, {"type": "nonsense"})
    unknown = [b"\0\0\0\0\1x", b"\0\0\0\0\2x", b"\1" * 20] * 100
    headed = Message(topic="events", value=b"{}", headers=[("__value_schema_id", b"7")])
    assert topic.read(*unknown) == ["unknown_schema"] * 300
    assert topic.read(b"\0\0", b"\0\xff\0\0\0x", headed) == ["malformed"] * 3
    assert topic.read(bytes(MAX_RECORD_BYTES + 1)) == ["too_large"]
    assert topic.server.requests <= 5


@FRAMINGS
@pytest.mark.parametrize("failing", ["/", "/subjects"], ids=["all", "references"])
def test_an_outage_condemns_no_record(topic, framing, failing):
    record = topic.protobuf(Conversion(value=1), framing)
    topic.server.failing_under = failing
    for topic.server.failing_with in (503, 401, 403, 404, 429):
        with pytest.raises(Unavailable, match=f"HTTP {topic.server.failing_with}"):
            topic.read(record)
    topic.server.failing_with = None
    assert topic.read(record)[0]["value"] == 1


def test_known_schemas_are_read_through_an_outage(topic):
    record = topic.avro(PLAIN, plain())
    topic.read(record)
    topic.server.failing_with = 503
    assert topic.read(record) == [plain()]


def test_a_registry_that_cannot_serialize_protobuf_holds_records_back(topic):
    topic.server.serializes = False
    with pytest.raises(Unavailable, match="format=serialized"):
        topic.read(topic.protobuf(Conversion()))


@pytest.mark.parametrize(
    ("extra", "library", "other"),
    [("avro", "fastavro", "protobuf"), ("protobuf", "google.protobuf.message", "avro")],
)
def test_a_missing_extra_is_named_and_the_other_works(topic, monkeypatch, extra, library, other):
    records = {"avro": topic.avro(PLAIN, plain(1)), "protobuf": topic.protobuf(Conversion(value=1))}
    monkeypatch.delitem(sys.modules, f"banditd.events.registry.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    assert topic.read(records[other])[0]["value"] == 1
    with pytest.raises(Unavailable, match=rf"banditd\[{extra}\]"):
        topic.read(records[extra])


def test_protobuf_and_avro_events_are_counted_together(topic, redis_url):
    paid = record_type("Conversion", experiment="string", user=record_type("User", id="long"))
    records = [
        topic.protobuf(Impression(experiment="checkout", user={"id": BIG})),
        topic.protobuf(Impression(experiment="checkout", user={"id": BIG - 1}), IN_HEADER),
        topic.protobuf(Impression(experiment="checkout", arm="B", user={"id": 3})),
        topic.avro(paid, {"experiment": "checkout", "user": {"id": BIG}}, IN_HEADER),
    ]
    direct = Direct(
        redis_url, schema_registry={"url": topic.server.url}, events={"unit_id": "user.id"}
    )
    rows = direct.reader.read(records).rows
    assert rows.impressions.arm.tolist() == [0, 0, 1]
    assert len(set(rows.impressions.id.tolist())) == 3
    assert rows.conversions.id.tolist() == [rows.impressions.id[0]]
