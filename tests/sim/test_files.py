"""Files as analysts export them, up to the records that `replay` would send."""

import csv
import io
import json
from datetime import UTC, datetime

import msgspec
import pytest

from banditd.errors import UserError
from banditd_schemas.config import Config
from banditd_sim.files.conventions import Dates, Decimal
from banditd_sim.replay.columns import Options
from banditd_sim.replay.command import Spool
from tests.support.direct import Direct

CHECKOUT = {"checkout": {"arms": ["A", "B"]}}
SHOP = {
    "checkout": {
        "arms": ["A", "B"],
        "goal": "purchase",
        "reward": "value",
        "metrics": {"quits": {"goal": "quit"}},
    },
    "onboarding": {"arms": ["A", "B"], "goal": "signup"},
}
KEYS = "type", "experiment", "arm", "unit_id", "anonymous_id", "value", "event_id"
ROWS = [
    ("impression", "checkout", "A", "u1", None, None, None),
    ("impression", "checkout", "B", None, "d2", None, None),
    ("login", None, None, "u2", "d2", None, None),
    ("signup", "checkout", None, "u1", None, None, None),
    ("quit", None, None, "u1", None, None, None),
    ("purchase", None, None, "u2", None, 20, "o1"),
    ("purchase", None, None, "u2", None, 20, "o2"),
    ("purchase", None, None, "u2", None, 20, "o2"),
    ("refund", None, None, "u2", None, -5, "r1"),
]
OBJECTS = [dict(zip(KEYS, row, strict=True)) for row in ROWS]


@pytest.fixture
def sent(tmp_path):
    def records(text, name="log.csv", experiments=CHECKOUT, events=None, force=False, **options):
        settings = {
            "kafka": {"brokers": "unused", "topics": "events"},
            "redis": {"url": "redis://unused"},
            "events": events or {},
            "experiments": experiments,
        }
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        spool = Spool(io.BytesIO(), msgspec.convert(settings, Config))
        spool.fill(tmp_path / name, Options(**options), force=force)
        return [value for batch in spool for _, value, _, _ in batch]

    return records


def table(rows, delimiter=","):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    return text.getvalue()


def column(sent, field, cells, delimiter=",", **options):
    rows = [("arm", "converted", field), *(("A", 1, cell) for cell in cells)]
    events = map(json.loads, sent(table(rows, delimiter), **options))
    return [event.get(field) for event in events if event["type"] == "conversion"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.csv", table([KEYS, *ROWS])),
        ("log.csv", "sep=;\n" + table([KEYS, *ROWS], ";")),
        ("log.txt", table([KEYS, *ROWS], "\t").encode("utf-16")),
        ("log.jsonl", "\n".join(map(json.dumps, OBJECTS))),
        ("log.json", json.dumps(OBJECTS)),
        ("log.json", json.dumps(OBJECTS, indent=2)),
        ("log.json", json.dumps(OBJECTS).replace('"type"', '"event_name"')),
    ],
    ids=["csv", "sep", "utf-16", "lines", "array", "indented", "headings"],
)
def test_the_same_rows_count_the_same_in_any_format(sent, redis_url, name, text):
    status = Direct(redis_url, SHOP).feed(sent(text, name, SHOP)).snapshot().status()
    checkout = status.experiments["checkout"]
    counts = [(arm.impressions, arm.conversions, arm.reward) for arm in checkout.arms.values()]
    assert counts == [(1, 0, 0), (1, 1, 35)]
    assert checkout.metrics["quits"].arms["A"].conversions == 1


@pytest.mark.parametrize(
    ("delimiter", "cells", "amounts"),
    [
        (",", ["1,250.75", "$12.50", "1.2E+04", "1,250"], [1250.75, 12.5, 12000, 1250]),
        (",", ["1.250", "950", "NULL"], [1.25, 950, None]),
        (",", ["1.250", "12,5"], [1250, 12.5]),
        (",", ["($12.50)", "-$3", "4-", "\u22125"], [-12.5, -3, -4, -5]),
        (",", ["₹1,25,000.50"], [125000.5]),
        (",", ["$5", "$ -"], [5, 0]),
        (";", ["1.250", "1,250", "12,5 €", "1\u202f250,75"], [1250, 1.25, 12.5, 1250.75]),
        (";", ["1.250", "CHF 1'250.50", "0.125"], [1.25, 1250.5, 0.125]),
    ],
)
def test_the_whole_column_decides_how_amounts_read(sent, delimiter, cells, amounts):
    assert column(sent, "value", cells, delimiter) == amounts


@pytest.mark.parametrize(
    "cells",
    [
        ["2027-01-04 00:00:00 UTC"],
        ["20270104"],
        ["2027010400"],
        ["20270104000000"],
        ["46391"],
        ["46391,0"],
        ["04.01.2027 00:00"],
        ["4/1/27", "13/1/27"],
        ["1/4/2027 12:00:00 AM", "1/13/2027 1:00:00 PM"],
        ["2027/01/04 9:00 +09:00"],
        ["4-Jan-27"],
        ["Monday, January 4, 2027"],
        ["1799020800"],
    ],
)
def test_dates_read_as_spreadsheets_write_them(sent, cells):
    assert column(sent, "timestamp", cells)[0] == datetime(2027, 1, 4, tzinfo=UTC).timestamp()


def test_a_date_and_a_time_of_day_are_joined(sent):
    (impression,) = sent("date,time,arm,converted\n2027-01-04,1:30 PM,A,0\n")
    expected = datetime(2027, 1, 4, 13, 30, tzinfo=UTC)
    assert json.loads(impression)["timestamp"] == expected.timestamp()


def test_ids_lose_only_what_a_spreadsheet_added(sent):
    cells = ["100.0", '="007"', "007", "12e45", "17.1600000000", "9007199254740990"]
    assert column(sent, "unit_id", cells) == ["100", "007", *cells[2:]]


@pytest.mark.parametrize(
    ("field", "cells", "cause"),
    [
        ("value", ["950", "1.250"], "line 3: '1.250' can be read two ways.*--decimal"),
        ("value", ["1,5", "2.5", "1.250"], "two ways"),
        ("value", ["12%"], "percentage"),
        ("value", ["$1.2K"], "not a number"),
        ("value", ["1,2,3"], "not a number"),
        ("value", ["$5", "€5"], "another currency"),
        ("timestamp", ["1/4/2027"], "two ways.*--dates"),
        ("timestamp", ["13/1/2027", "1/13/2027"], "others the month"),
        ("timestamp", ["1.79905E+12"], "rounded"),
        ("timestamp", ["202701"], "too small"),
        ("timestamp", ["00:01.0"], "neither"),
        ("timestamp", ["2027-01-04 09:00 CST"], "zone"),
        ("unit_id", ["1.23457E+17"], "rounded"),
        ("unit_id", ["123456789012345680.0"], "rounded"),
        ("unit_id", [f"12345678901234{i}000" for i in range(5)], "rounded"),
        ("unit_id", ["#REF!"], "spreadsheet's error"),
    ],
)
def test_a_doubtful_or_damaged_cell_is_refused_with_its_cause(sent, field, cells, cause):
    with pytest.raises(UserError, match=cause):
        column(sent, field, cells, ";")


def test_options_settle_what_a_column_leaves_open(sent):
    assert column(sent, "value", ["1.250"], ";", decimal=Decimal.COMMA) == [1250]
    assert column(sent, "timestamp", ["2/1/1970"], dates=Dates.DAY_FIRST) == [86_400]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("log.csv", 'arm,converted\nA,1\n"B,0\nA,1\n', "line 3: not valid CSV"),
        ("log.xlsx", b"PK\x03\x04", "workbook"),
        ("log.json", '[{"type": "page"},', "cut short"),
        ("log.json", '[{"type": "page"}, {"ty', "record 2: not valid JSON"),
        ("log.csv", "arm,converted\nC,0\n", "none of it would count.*unknown_arm.*line 2"),
        ("log.jsonl", '{"type": "page"}', "none of it would count.*ignore 1"),
    ],
)
def test_a_file_that_cannot_count_is_refused(sent, name, text, cause):
    with pytest.raises(UserError, match=cause):
        sent(text, name)


def test_conversions_that_would_all_be_rejected_are_sent_only_by_force(sent):
    log = {"text": "arm,converted\nA,1\n", "experiments": SHOP, "experiment": "checkout"}
    with pytest.raises(UserError, match=r"no conversion would count.*value is missing"):
        sent(**log)
    assert len(sent(**log, force=True)) == 2


def test_the_user_hears_of_columns_and_of_rejections(sent, capsys):
    sent("Treatment,converted,shopper_id,seen_at\nA,1,u,2027-01-04\nC,0,v,2027-01-04\n")
    said = capsys.readouterr().err
    assert "arm = 'Treatment'" in said
    assert "if 'shopper_id' is the unit, give --unit-column" in said
    assert "if 'seen_at' is the timestamp" in said
    assert "reject 1 as unknown_arm" in said


def test_naming_an_experiment_never_merges_others_into_it(sent):
    text = "experiment,arm,converted\ncheckout,A,0\nonboarding,B,0\n"
    assert [json.loads(e)["arm"] for e in sent(text, experiment="checkout")] == ["A"]
    with pytest.raises(UserError, match="would merge"):
        sent(text, experiment="search")


def test_a_long_array_is_sent_item_by_item_with_exact_ids(sent):
    items = [
        json.dumps(OBJECTS[0] | {"unit_id": 2**63 + i, "note": "],[" * 300}) for i in range(4000)
    ]
    assert sent(f"[{', '.join(items)}]", "log.json") == [item.encode() for item in items]


def test_text_goes_to_a_transform_with_its_empty_columns(sent):
    program = (
        'split("\\t") | {type: "impression", experiment: "checkout", arm: .[1], unit_id: .[2]}'
    )
    assert sent("\tA\tu1\t\r\n", "log.txt", events={"transform": program}) == [b"\tA\tu1\t"]


def test_a_table_is_sent_only_if_it_survives_the_transform(sent):
    text = "arm,converted\nA,1\n"
    assert len(sent(text, events={"transform": "select(.bot | not)"})) == 2
    with pytest.raises(UserError, match="transform would change or drop"):
        sent(text, events={"transform": ".batch[]?"})


def test_a_key_of_json_that_looks_like_the_time_is_not_dropped_silently(sent, capsys):
    sent(json.dumps(OBJECTS[0] | {"created_at": "2027-01-04"}), "log.jsonl")
    assert "'created_at' is not read" in capsys.readouterr().err


def test_json_that_is_read_as_a_table_is_refused_for_the_tables_cause(sent):
    with pytest.raises(UserError, match="line 1: 'maybe' is not 1, 0"):
        sent('{"variant": "A", "converted": "maybe"}', "log.jsonl")


@pytest.mark.parametrize(
    ("cell", "amount"), [("CHF 500.-", 500), ("500,- kr", 500), ("Rs.500", 500), ("$.50", 0.5)]
)
def test_the_marks_of_a_price_tag_are_no_sign_and_no_decimal_point(sent, cell, amount):
    assert column(sent, "value", [cell], ";") == [amount]


@pytest.mark.parametrize(
    "cell",
    [
        "2027-01-04 13.30",
        "2027-01-04 01:30:00.0000000 PM +00:00",
        "2027-01-04t13:30:00z",
        "20270104T133000Z",
    ],
)
def test_a_clock_after_an_iso_date_keeps_its_minutes_and_its_half_of_the_day(sent, cell):
    expected = datetime(2027, 1, 4, 13, 30, tzinfo=UTC)
    assert column(sent, "timestamp", [cell]) == [expected.timestamp()]


def test_force_sends_the_table_that_the_refusal_spoke_of(sent):
    log = {"text": '{"variant": "A", "converted": 1}', "name": "log.jsonl"}
    log["experiments"] = {"checkout": SHOP["checkout"]}
    with pytest.raises(UserError, match=r"no conversion would count.*--force"):
        sent(**log)
    assert [json.loads(e)["type"] for e in sent(**log, force=True)] == ["impression", "purchase"]


@pytest.mark.parametrize(
    "text",
    ['{"type": "page"}', '{"arm": "C", "converted": 0}', '{"arm": "A", "converted": "maybe"}'],
)
def test_force_sends_json_as_it_is_unless_it_counts_as_a_table(sent, text):
    assert sent(text, "log.jsonl", force=True) == [text.encode()]


def test_a_heading_may_be_wrapped_over_two_lines(sent):
    text = 'Export\narm,"Time on\npage",converted\nA,3,0\nB,4,0\n'
    assert [json.loads(e)["arm"] for e in sent(text)] == ["A", "B"]
    with pytest.raises(UserError, match="line 6: 'maybe'"):
        sent(text + "B,5,maybe\n")


def test_a_long_cell_in_a_column_that_is_not_used_does_no_harm(sent):
    assert len(sent(f"arm,converted,properties\nA,1,{'x' * 200_000}\n")) == 2


def test_exports_that_were_joined_with_cat_read_as_one(sent):
    assert len(sent("\ufeffarm,converted\nA,0\n" * 2 + '\ufeff"arm","converted"\nB,0\n')) == 3
    assert len(sent(f"\ufeff{json.dumps(OBJECTS[0])}\n" * 2, "log.jsonl")) == 2
