"""Seeded damage to events and files. FUZZ_ROUNDS=1000 makes a long run of it."""

import json
import os
import random
from collections import Counter
from pathlib import Path

import pytest

from banditd.errors import UserError
from banditd.settings import load_config
from tests.support.direct import T0, Direct, messages
from tests.support.model import conversion, impression
from tests.support.oracle import observed

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 10))
ROOT = Path(__file__).parents[2]
ODD = [
    *(None, True, "", " ", "\0", "\ud800", "NaN", "-0", "1e999", "१२", "9" * 5000, [], {}, [[1]]),
    *(-1, 0, 0.5, 1e308, -1e308, 2**64, 10**400, {"a": {}}, "0000-00-00", "9999-12-31T23:59:59Z"),
    *("0001-01-01T00:00:00+23:59", "1969-12-31 23:59:59", "conversion", "impression", "B"),
]


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        pieces = rng.randbytes(1), rng.choice(b'{}[]",.:=\\\n-9').to_bytes(), b"", data[:start][-9:]
        data[start : start + rng.choice([0, 1, 1, 8])] = rng.choice(pieces)
    return bytes(data)


def odd_event(rng):
    unit = f"u{rng.randrange(200)}"
    event = rng.choice([impression(unit, at=T0), conversion(unit, T0, 2.5)])
    if rng.random() < 0.3:
        return damaged(rng, json.dumps(event).encode())
    return json.dumps(event | {rng.choice(list(event)): rng.choice(ODD)}).encode()


@pytest.mark.parametrize("seed", range(3))
def test_no_record_crashes_the_reader_or_changes_how_its_neighbours_count(redis_url, seed):
    rng = random.Random(seed)
    experiments = {"checkout": {"arms": ["A", "B"], "reward": "value"}}
    with_bad, without = Direct(redis_url, experiments), Direct(redis_url, experiments)
    kinds = Counter()
    for _ in range(ROUNDS):
        records = [odd_event(rng) for _ in range(300)]
        alone = [without.reader.read(messages([record])) for record in records]
        good = [
            r for r, read in zip(records, alone, strict=True) if len(read.rows) and not read.faults
        ]
        kinds.update(good=len(good), rejected=sum(len(read.faults) for read in alone))
        with_bad.feed(records)
        without.feed(good)
    assert min(kinds.values()) > 30 * ROUNDS
    assert observed(with_bad.status()) == observed(without.status())
    assert with_bad.status().events.rejected == kinds["rejected"]


def odd_line(rng, text):
    keys = "window clock_skew prior floor weights min_weights policy explore ends gap half_life"
    values = (
        'nan inf -1 0 1e400 true [] {} [nan,1] {A=nan} "" "0s" "1e99d" "etc" "${" "fixed"'
        f' 2027-01-01 0001-01-01T00:00:00Z 23:59:59 "{"9" * 5000}s" {"9" * 5000}'
    )
    lines = text.splitlines()
    place = rng.randrange(len(lines))
    key = rng.choice([lines[place].partition(" =")[0], *keys.split()[: place % 12]])
    lines[place] = f"{key} = {rng.choice(values.split())}"
    return "\n".join(lines).encode()


def test_no_file_crashes_the_configuration_reader(tmp_path):
    rng, outcomes = random.Random(0), Counter()
    texts = [path.read_text() for path in sorted(ROOT.glob("[de]*/*.toml"))]
    for _ in range(200 * ROUNDS):
        text = rng.choice(texts)
        data = damaged(rng, text.encode()) if rng.random() < 0.5 else odd_line(rng, text)
        (tmp_path / "c.toml").write_bytes(data)
        try:
            outcomes[bool(load_config(tmp_path / "c.toml"))] += 1
        except UserError:
            outcomes[False] += 1
    assert min(outcomes[True], outcomes[False]) > 10 * ROUNDS
