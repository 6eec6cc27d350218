"""The results of archived experiments, made once and then only read."""

from dataclasses import replace

import msgspec
import numpy as np

from banditd.clock import now_ms
from banditd.counting.counts import Counts
from banditd.experiments.entry import Entry
from banditd.model.counts import gather
from banditd.store import ledger
from banditd.store.archive import Result, read_results, write_results
from banditd.store.connection import Store
from banditd_schemas.status import ExperimentStatus

_MOST_PERIODS = 24  # enough for a plot


def make_result(store: Store, entry: Entry, status: ExperimentStatus, archived_ms: int) -> Result:
    counts = _unsegmented(ledger.to_counts(*ledger.read_ledgers(store, [entry])))
    starts_ms = gather(counts.of_metric(0), len(entry.slots), now_ms()).starts_ms
    if len(starts_ms):
        evenly_ms = np.linspace(starts_ms[0], starts_ms[-1], _MOST_PERIODS).round()
        counts = counts.at(np.unique(starts_ms[starts_ms.searchsorted(evenly_ms)]))
    calendar = _unsegmented(ledger.read_calendar(store, entry)).floored(1)
    status = msgspec.structs.replace(status, state="archived")
    return Result(archived_ms, status, ledger.to_bytes(counts), ledger.to_bytes(calendar))


def _unsegmented(counts: Counts) -> Counts:
    return replace(counts.as_counted(), segment=np.zeros_like(counts.segment)).nonzero()


class Results:
    """Those of the experiments that are still listed. They outlive a Redis that loses them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[tuple[str, int], tuple[bytes, ExperimentStatus]] = {}

    def statuses(self, archived: list[Entry]) -> dict[str, ExperimentStatus]:
        keys = [(entry.name, entry.archived_ms) for entry in archived]
        unknown = (name for name, at_ms in keys if (name, at_ms) not in self._known)
        for name, stored in read_results(self._store, unknown).items():
            result = Result.decode(stored)
            self._known[name, result.archived_ms] = stored, result.status
        self._known = {key: self._known[key] for key in keys if key in self._known}
        return {name: status for (name, _), (_, status) in self._known.items()}

    def encoded(self, entry: Entry) -> bytes | None:
        known = None if entry.deleted else self._known.get((entry.name, entry.archived_ms))
        return known[0] if known else None

    def mend(self) -> None:
        kept = read_results(self._store, (name for name, _ in self._known))
        lost = {name: stored for (name, _), (stored, _) in self._known.items() if name not in kept}
        write_results(self._store, lost)
