"""Serves a new experiment at once. With many others, a whole refresh can take seconds."""

from dataclasses import replace
from threading import Lock

import msgspec

from banditd.clock import now_ms
from banditd.experiments.catalog import Catalog
from banditd.policy.allocate import next_allocation
from banditd.store.allocations import read_allocations, swap_allocations
from banditd.store.catalog import read_catalog
from banditd.store.connection import Store
from banditd.web.view import View
from banditd_schemas.allocation import Allocation

_NEW_FOR_MS = 10_000  # an entry that turns up later than this may have had weights before


class Newcomers:
    """`view` is the last refresh's, with a revision and the allocations made since."""

    def __init__(self, store: Store, catalog: Catalog, view: View) -> None:
        self._store, self._catalog = store, catalog
        self._early: dict[str, bytes] = {}
        self._changing = Lock()
        self.view = self._refreshed = view
        self._show()

    def refreshed(self, view: View) -> None:
        with self._changing:
            self._refreshed = view
            self._show()

    def step(self) -> None:
        known, catalog = self._catalog, read_catalog(self._store, self._catalog)
        if catalog is known:
            return
        # A name may have been deleted and used again since the last step.
        now, running = now_ms(), {(entry.name, entry.applied_ms) for entry in known.live}
        recent = (entry for entry in catalog.live if entry.applied_ms > now - _NEW_FOR_MS)
        new = [entry for entry in recent if (entry.name, entry.applied_ms) not in running]
        # Any replica may write the first allocation, as it needs no counts and replaces none.
        first = {e.name: msgspec.json.encode(next_allocation(e, None, None, now)) for e in new}
        swap_allocations(self._store, {}, first)
        documents = read_allocations(self._store, list(first))
        with self._changing:
            self._catalog = catalog
            self._early |= documents
            self._show()

    def _show(self) -> None:
        view, entries = self._refreshed, self._catalog.entries
        early = self._early = {
            name: document
            for name, document in self._early.items()
            if name not in view.documents and name in entries and entries[name].is_live
        }
        if early:
            decoded = {n: msgspec.json.decode(each, type=Allocation) for n, each in early.items()}
            view = replace(
                view, documents=view.documents | early, allocations=view.allocations | decoded
            )
        # A removal's time must not be served before the removal, or the two payloads would tie.
        in_step = all(name in entries and not entries[name].deleted for name in view.documents)
        self.view = replace(
            view, revision=self._catalog.revision if in_step else self.view.revision
        )
