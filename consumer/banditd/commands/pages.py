"""Gives the page for people what it needs from Redis, without letting it wait on Redis for long."""

import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from starlette.routing import BaseRoute

from banditd.commands.report import read_timeline
from banditd.errors import Unavailable
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.report.segments import dividing_attributes
from banditd.services import Services
from banditd.store.archive import read_result
from banditd.store.catalog import read_catalog, with_lapsed
from banditd.store.connection import Store
from banditd.store.ledger import read_fingerprints
from banditd.web.pages import Pages, Stored
from banditd.web.view import View

_PATIENCE_S = 1
_REUSE_S = 1.5  # under the page's interval: one reader always gets news, and many share a reading
_KEPT_EXPERIMENTS = 64


def page_routes(services: Services, view: Callable[[], View]) -> list[BaseRoute]:
    return Pages(services.config.namespace, view, Readings(services.store, view).get).routes()


class _Reading(NamedTuple):
    stored: Stored
    source: object  # changes whenever reading again would give something else
    made_s: float


class Readings:
    """One thread does all the reading, so however many people look, they cost at most that."""

    def __init__(self, store: Store, view: Callable[[], View]) -> None:
        self._store, self._view = store, view
        self._catalog = Catalog()
        self._kept: OrderedDict[str, _Reading] = OrderedDict()
        self._reader = ThreadPoolExecutor(1, "page")

    def get(self, name: str) -> Stored:
        reading = self._reader.submit(self._read, name)
        try:
            return reading.result(_PATIENCE_S)
        except (TimeoutError, Unavailable):
            reading.cancel()
            last = self._kept.get(name)
            return (last.stored if last else Stored())._replace(current=False)

    def _read(self, name: str) -> Stored:
        last, view = self._kept.get(name), self._view()
        if last and time.monotonic() < last.made_s + _REUSE_S:
            return last.stored
        if not (entry := self._entry(name, view)):
            self._kept.pop(name, None)
            return Stored()
        listed = view.status.experiments.get(name)
        fingerprints = read_fingerprints(self._store, [entry.shown])
        source = entry.revision, fingerprints, listed and dividing_attributes(listed)
        stored = last.stored if last and last.source == source else self._stored(entry, view)
        self._kept[name] = _Reading(stored, source, time.monotonic())
        self._kept.move_to_end(name)
        if len(self._kept) > _KEPT_EXPERIMENTS:
            self._kept.popitem(last=False)
        return stored

    def _entry(self, name: str, view: View) -> Entry | None:
        """Changes to other experiments, which may come every second, decode no catalog."""
        entry, allocation = self._catalog.entries.get(name), view.allocations.get(name)
        if not (entry and allocation and entry.revision == allocation.revision):
            self._catalog = read_catalog(self._store, self._catalog)
            entry = with_lapsed(self._store, self._catalog, [name]).entries.get(name)
        return entry if entry and not entry.deleted else None

    def _stored(self, entry: Entry, view: View) -> Stored:
        listed, lapsed = view.status.experiments.get(entry.name), None
        if not listed and entry.archived_ms and (result := read_result(self._store, entry)):
            lapsed = result.status
        status = listed or lapsed
        try:
            return Stored(read_timeline(self._store, entry, status) if status else None, lapsed)
        except ArithmeticError:  # unusable counts, of which the next refresh gives notice
            return Stored(None, lapsed)
