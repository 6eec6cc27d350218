"""`banditd export`: counts per period and arm, as CSV."""

import csv
import sys
from collections.abc import Iterator

import numpy as np

from banditd.clock import now_ms
from banditd.counting.counts import DAY_MS, HOUR_MS, SWITCHED, Counts
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.model.counts import CONVERSIONS, IMPRESSIONS, REWARD, SQUARES, Ints, by_period, gather
from banditd.policy.allocate import rfc3339
from banditd.store.catalog import read_catalog, with_lapsed
from banditd.store.connection import Store
from banditd.store.ledger import hourly_from_ms, read_calendar, read_ledgers, to_counts
from banditd.store.shared_clock import follow_redis_clock
from banditd_schemas.config import Config

_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # some spreadsheets take the wide ones too


def export(config: Config, name: str | None, by: str | None = None) -> None:
    store = Store(config)
    follow_redis_clock(store)
    catalog = with_lapsed(store, read_catalog(store, Catalog()), [name] if name else [])
    entries = [catalog.find(name).shown] if name else catalog.shown + catalog.archived
    metrics = list(dict.fromkeys(name for entry in entries for name in entry.definition.measured))
    more = (_inert(f"{name}.{column}") for name in metrics for column in ("conversions", "reward"))
    # Quoted, a name stays one cell where a spreadsheet splits at semicolons.
    out = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    sys.stdout.write("experiment,period_start,arm,impressions,conversions,reward,switched")
    sys.stdout.write("," if metrics else "")
    out.writerow(more)
    for entry in entries:
        counts, starts_ms = _by_calendar(store, entry, by) if by else _by_age(store, entry)
        if len(starts_ms):
            out.writerows(_lines(entry, counts, starts_ms, metrics))


def _by_age(store: Store, entry: Entry) -> tuple[Counts, Ints]:
    counts = to_counts(*read_ledgers(store, [entry])).as_counted()
    return counts, gather(counts.of_metric(0), len(entry.slots), now_ms()).starts_ms


def _by_calendar(store: Store, entry: Entry, by: str) -> tuple[Counts, Ints]:
    counts = read_calendar(store, entry)
    if by == "hour" and (counts.time_ms < (from_ms := hourly_from_ms(counts))).any():
        _note(f"{entry.name!r} has one row for each whole day before {rfc3339(from_ms)}")
    if entry.format_1:
        _note(f"what 0.1.0 counted for {entry.name!r} is dated by the start of its periods")
    counts = counts.floored(HOUR_MS if by == "hour" else DAY_MS)
    return counts, np.unique(counts.time_ms)


def _note(text: str) -> None:
    sys.stderr.write(f"note: {text}\n")


def _lines(
    entry: Entry, counts: Counts, starts_ms: Ints, metrics: list[str]
) -> Iterator[list[object]]:
    arms = len(entry.slots)
    main, switched = (by_period(counts.of_metric(each), arms, starts_ms) for each in (0, SWITCHED))
    measured = {
        name: by_period(counts.of_metric(number), arms, starts_ms)
        for number, name in enumerate(entry.definition.measured, 1)
    }
    counted = [each[..., :SQUARES].any(axis=-1) for each in (main, switched, *measured.values())]
    for period, arm in zip(*np.nonzero(np.any(counted, axis=0)), strict=True):
        own = main[period, arm].tolist()
        line: list[object] = [_inert(entry.name), rfc3339(int(starts_ms[period]))]
        line += _inert(entry.slots[arm]), round(own[IMPRESSIONS]), round(own[CONVERSIONS])
        line += own[REWARD], round(switched[period, arm, CONVERSIONS])
        for name in metrics:
            cell = measured[name][period, arm].tolist() if name in measured else None
            line += (round(cell[CONVERSIONS]), cell[REWARD]) if cell else ("", "")
        yield line


def _inert(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
