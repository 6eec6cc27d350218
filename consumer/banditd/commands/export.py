"""`banditd export`: counts per period and arm, as CSV."""

import csv
import sys
from collections.abc import Iterator

import numpy as np

from banditd.clock import now_ms
from banditd.counting.counts import SWITCHED, Counts
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.model.counts import CONVERSIONS, IMPRESSIONS, REWARD, SQUARES, by_period, gather
from banditd.policy.allocate import rfc3339
from banditd.store.catalog import read_catalog
from banditd.store.connection import Store
from banditd.store.ledger import read_ledgers, to_counts
from banditd_schemas.config import Config

_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # some spreadsheets take the wide ones too


def export(config: Config, name: str | None) -> None:
    store = Store(config)
    catalog = read_catalog(store, Catalog())
    entries = [catalog.find(name).shown] if name else catalog.shown
    metrics = list(dict.fromkeys(name for entry in entries for name in entry.definition.measured))
    more = (_inert(f"{name}.{column}") for name in metrics for column in ("conversions", "reward"))
    # Quoted, a name stays one cell where a spreadsheet splits at semicolons.
    out = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    sys.stdout.write("experiment,period_start,arm,impressions,conversions,reward,switched")
    sys.stdout.write("," if metrics else "")
    out.writerow(more)
    for entry in entries:
        (ledger,) = read_ledgers(store, [entry])
        out.writerows(_lines(entry, to_counts(ledger), metrics))


def _lines(entry: Entry, counts: Counts, metrics: list[str]) -> Iterator[list[object]]:
    arms = len(entry.slots)
    history = gather(counts.of_metric(0), arms, now_ms())
    switched = by_period(counts.of_metric(SWITCHED), arms, history.starts_ms)
    measured = {
        name: by_period(counts.of_metric(number), arms, history.starts_ms)
        for number, name in enumerate(entry.definition.measured, 1)
    }
    for period, arm in zip(*np.nonzero(history.counts[..., :SQUARES].any(axis=-1)), strict=True):
        own = history.counts[period, arm].tolist()
        line: list[object] = [_inert(entry.name), rfc3339(int(history.starts_ms[period]))]
        line += _inert(entry.slots[arm]), round(own[IMPRESSIONS]), round(own[CONVERSIONS])
        line += own[REWARD], round(switched[period, arm, CONVERSIONS])
        for name in metrics:
            cell = measured[name][period, arm].tolist() if name in measured else None
            line += (round(cell[CONVERSIONS]), cell[REWARD]) if cell else ("", "")
        yield line


def _inert(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
