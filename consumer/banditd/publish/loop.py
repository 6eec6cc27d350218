"""The refresh loop: counts in, allocations and status out."""

import logging
import time
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from banditd.clock import now_ms
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.kafka.survey import Survey
from banditd.policy.allocate import next_allocation
from banditd.publish.analysis import Analysis
from banditd.publish.lifecycle import Lifecycle
from banditd.publish.publisher import Publisher
from banditd.publish.results import make_result
from banditd.publish.status import build_status
from banditd.publish.watermark import Watermark, has_caught_up, monotonic_s
from banditd.report.overview import MOST_IN_FULL, overview
from banditd.services import Services
from banditd.store.archive import write_results
from banditd.store.catalog import change_catalog, remove_counts, remove_lapsed, sync_catalog
from banditd.store.ledger import keys_of
from banditd.store.notices import clear_experiment_notices
from banditd.store.origins import drop_unused_origins
from banditd.store.overview import write_overview
from banditd.store.progress import read_clocks, read_progress
from banditd.store.shared_clock import follow_redis_clock
from banditd.web.view import View
from banditd_schemas.allocation import Allocation
from banditd_schemas.status import Status

log = logging.getLogger(__name__)

_MOST_ARCHIVED_AT_ONCE = 300  # bounds what archiving adds to one refresh


class _Sighting(NamedTuple):
    """An allocation, in this replica's monotonic time."""

    version: int
    seen_s: float  # it was made no later than this, whatever it says
    made_s: float


class Refresh:
    def __init__(
        self, services: Services, catalog: Catalog, recovered: dict[str, Allocation]
    ) -> None:
        self._services = services
        self._catalog = catalog
        self._analysis = Analysis(services.store, compacting=True)
        self.publisher = Publisher(services, recovered)
        follow_redis_clock(services.store)
        services.surveyor.update()  # the first survey was dated by the machine's clock
        self._watermark = Watermark(services.store, services.surveyor.latest)
        self._sightings: dict[str, _Sighting] = {}
        self._lifecycle = Lifecycle(self._analysis)

    def step(self) -> View:
        store, publisher = self._services.store, self.publisher
        follow_redis_clock(store)
        publisher.elect()
        # Allocations before the catalog: one made under a newer catalog then fails our swap.
        publisher.observe(self._catalog)
        self._catalog = sync_catalog(store, self._catalog)
        publisher.keep_to(self._catalog)
        archived = publisher.results.statuses(self._catalog.archived)

        if publisher.leading:
            self._finish_recounts()
        self._note_allocations()
        counted, level = self._counted(), self._level()
        # While catching up, all weights hold, and assessing the part read so far would be waste.
        partly = not has_caught_up(counted) and any(
            self._informed(e, counted) for e in self._catalog.live
        )
        read_to_ms = counted.taken_ms if counted and partly else None
        holding = not (has_caught_up(counted) or partly)
        self._analysis.update(self._catalog.shown, now_ms(), read_to_ms, sparing=holding)
        # Redis may have lost data while the counts were being read.
        afterwards = self._counted()
        counted = (
            min(counted, afterwards, key=lambda s: s.taken_s) if counted and afterwards else None
        )
        counted = None if self._analysis.deferred else counted
        self._lifecycle.time_explorations(self._catalog.live)
        if publisher.leading:
            if counted:
                self._advance(counted, level)
            allocations = self._allocate(counted, level)
            publisher.publish(list(self._catalog.entries.values()), allocations)
            self._note_allocations()

        memory, analyses = store.memory(), self._analysis.by_experiment
        status = build_status(
            store, self._catalog.live, analyses, publisher.current, memory, archived
        )
        if publisher.leading:
            self._store_overview(status)
        if publisher.leading and counted:
            self._archive(counted, level, status)
        allocations, documents = dict(publisher.current), dict(publisher.documents)
        made_s = {name: sighting.made_s for name, sighting in self._sightings.items()}
        counted_s = afterwards.taken_s if afterwards else self._backlog_s()
        return View(status, allocations, documents, counted_s, made_s, memory)

    def _counted(self) -> Survey | None:
        return self._watermark.counted(self._services.surveyor.latest)

    def _backlog_s(self) -> float:
        """Where reading stands among records older than any survey. Only their stamps can say."""
        partitions = self._services.surveyor.latest.partitions
        stamped_ms = min(read_clocks(self._services.store, partitions).values())
        return min(monotonic_s(stamped_ms), self._watermark.oldest.taken_s)

    def _note_allocations(self) -> None:
        known = self._sightings
        self._sightings = {
            name: known[name] if name in known and known[name].version == a.version else _sighted(a)
            for name, a in self.publisher.current.items()
            if not a.archived
        }

    def _level(self) -> set[int]:
        """The numbers of the experiments that lack none of their history."""
        store, counted = self._services.store, self._catalog.counted
        shards = [progress for progress, _ in read_progress(store)]
        return {e.number for e in counted if shards[store.shard_of(e)].is_level(e.number)}

    def _finish_recounts(self) -> None:
        recounts = [entry for entry in self._catalog.live if entry.outgoing]
        level = self._level() if recounts else set()
        due = [entry for entry in recounts if entry.number in level]
        self._catalog = self._change([replace(e, outgoing=None, exploration=None) for e in due])
        for entry in due:
            if not self._catalog.entries[entry.name].outgoing:
                log.info("%r is recounted", entry.name)
                self._services.store.one("UNLINK", *keys_of(self._services.store, entry.shown))

    def _change(self, entries: list[Entry]) -> Catalog:
        """But for those that someone else has changed since they were examined."""

        def untouched(catalog: Catalog) -> list[Entry]:
            stored = {entry.name: entry.revision for entry in catalog.entries.values()}
            return [entry for entry in entries if stored.get(entry.name) == entry.revision]

        store, known = self._services.store, self._catalog
        return change_catalog(store, known, untouched) if entries else known

    def _allocate(self, counted: Survey | None, level: set[int]) -> dict[str, Allocation]:
        allocations = {}
        for entry in self._catalog.live:
            previous = self.publisher.current.get(entry.name)
            analyzed = self._analysis.by_experiment.get(entry.name)
            informed = entry.shown.number in level and self._informed(entry, counted)
            found = analyzed.settled if analyzed and informed else None
            if allocation := next_allocation(entry, found, previous, now_ms()):
                allocations[entry.name] = allocation
        return allocations | dict(self._last_allocations())

    def _last_allocations(self) -> Iterator[tuple[str, Allocation]]:
        """Of newly archived experiments. Their counts go first, so that a crash leaves none."""
        store = self._services.store
        for entry in self._catalog.archived:
            previous = self.publisher.current.get(entry.name)
            if not (previous and previous.archived):
                remove_counts(store, [entry])
                drop_unused_origins(store, self._catalog, store.shard_of(entry))
                clear_experiment_notices(store, entry.name)
                log.info("%r is archived", entry.name)
                if allocation := next_allocation(entry, None, previous, now_ms()):
                    yield entry.name, allocation

    def _informed(self, entry: Entry, counted: Survey | None) -> bool:
        """Until reading passes the moment of the last allocation, that knew more than we do."""
        previous = self._sightings.get(entry.name)
        return has_caught_up(counted, previous.seen_s if previous else None)

    def _advance(self, counted: Survey, level: set[int]) -> None:
        changes = (self._lifecycle.advanced(entry, counted) for entry in self._whole(level))
        due = [entry for entry in changes if entry]
        changed = self._change(due)  # the rest of this refresh goes by what was examined
        for entry in due:
            if entry.winner and changed.entries[entry.name].winner:
                log.info("%r is concluded on arm %r", entry.name, entry.winner)

    def _archive(self, counted: Survey, level: set[int], status: Status) -> None:
        """The result is stored first, so that a crash in between loses nothing."""
        store, now = self._services.store, now_ms()
        over = [e for e in self._whole(level) if self._lifecycle.is_over(e, counted)]
        over = over[:_MOST_ARCHIVED_AT_ONCE]
        made = {e.name: make_result(store, e, status.experiments[e.name], now) for e in over}
        write_results(store, {name: result.encode() for name, result in made.items()})
        self._change([replace(entry, archived_ms=now, since={}) for entry in over])
        lapsed = [e for e in self._catalog.entries.values() if e.has_lapsed(now)]
        if lapsed := [entry for entry in lapsed if self.publisher.has_sent(entry)]:
            remove_lapsed(store, self._catalog, lapsed)

    def _store_overview(self, status: Status) -> None:
        if len(status.experiments) > MOST_IN_FULL:
            text = overview(status, {e.name: e.archived_ms for e in self._catalog.archived})
            write_overview(self._services.store, self._catalog.revision, text)

    def _whole(self, level: set[int]) -> list[Entry]:
        return [e for e in self._catalog.live if e.number in level and not e.outgoing]


def _sighted(allocation: Allocation) -> _Sighting:
    seen_s = time.monotonic()
    dated_s = monotonic_s(datetime.fromisoformat(allocation.updated_at).timestamp() * 1000)
    return _Sighting(allocation.version, seen_s, min(dated_s, seen_s))
