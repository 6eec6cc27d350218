"""`banditd export`: counts per period and arm, as CSV."""

import csv
import sys

from banditd.clock import now_ms
from banditd.experiments.catalog import Catalog
from banditd.model.counts import CONVERSIONS, IMPRESSIONS, REWARD, gather
from banditd.policy.allocate import rfc3339
from banditd.store.catalog import read_catalog
from banditd.store.connection import Store
from banditd.store.ledger import read_ledgers, to_rows
from banditd_schemas.config import Config

_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # some spreadsheets take the wide ones too


def export(config: Config, name: str | None) -> None:
    store = Store(config)
    catalog = read_catalog(store, Catalog())
    entries = [catalog.find(name)] if name else catalog.live
    # Quoted, a name stays one cell where a spreadsheet splits at semicolons.
    out = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    print("experiment,period_start,arm,impressions,conversions,reward")
    for entry in entries:
        (ledger,) = read_ledgers(store, [entry])
        rows = gather(to_rows(ledger), len(entry.slots), now_ms()).rows()
        for time_ms, slot, counts in zip(
            rows.times_ms, rows.arms, rows.counts.tolist(), strict=True
        ):
            place = _inert(entry.name), rfc3339(int(time_ms)), _inert(entry.slots[slot])
            out.writerow(
                [*place, round(counts[IMPRESSIONS]), round(counts[CONVERSIONS]), counts[REWARD]]
            )


def _inert(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
