"""The refresh loop: counts in, allocations and status out."""

import logging
import time
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from banditd.clock import now_ms
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry, Exploration
from banditd.kafka.survey import Survey
from banditd.policy.allocate import next_allocation
from banditd.publish.analysis import Analysis
from banditd.publish.publisher import Publisher
from banditd.publish.status import build_status
from banditd.publish.watermark import Watermark
from banditd.services import Services
from banditd.store.catalog import change_catalog, sync_catalog
from banditd.store.ledger import keys_of
from banditd.store.progress import read_clocks, read_progress
from banditd.store.shared_clock import follow_redis_clock
from banditd.web.view import View
from banditd_schemas.allocation import Allocation

log = logging.getLogger(__name__)

# Reading that is this close to the present counts as live, and not as a backlog.
_LIVE_S = 5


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
        self._settles_s: dict[tuple[str, Exploration], float] = {}

    def step(self) -> View:
        store, publisher = self._services.store, self.publisher
        follow_redis_clock(store)
        publisher.elect()
        # Allocations before the catalog: one made under a newer catalog then fails our swap.
        publisher.observe(list(self._catalog.entries))
        self._catalog = sync_catalog(store, self._catalog)
        for entry in self._catalog.entries.values():
            if entry.deleted:
                publisher.drop(entry.name)

        if publisher.leading:
            self._finish_recounts()
        self._note_allocations()
        counted, level = self._counted(), self._level()
        # While catching up, all weights hold, and assessing the part read so far would be waste.
        partly = not _is_live(counted) and any(
            self._informed(e, counted) for e in self._catalog.live
        )
        read_to_ms = counted.taken_ms if counted and partly else None
        self._analysis.update(self._catalog.shown, now_ms(), read_to_ms)
        # Redis may have lost data while the counts were being read.
        afterwards = self._counted()
        counted = (
            min(counted, afterwards, key=lambda s: s.taken_s) if counted and afterwards else None
        )
        self._time_explorations()
        if publisher.leading:
            if counted:
                self._advance(counted, level)
            allocations = self._allocate(counted, level)
            publisher.publish(list(self._catalog.entries.values()), allocations)
            self._note_allocations()

        memory, findings = store.memory(), self._analysis.findings
        status = build_status(store, self._catalog.live, findings, publisher.current, memory)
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
        return min(_monotonic_s(stamped_ms), self._watermark.oldest.taken_s)

    def _note_allocations(self) -> None:
        known = self._sightings
        self._sightings = {
            name: known[name] if name in known and known[name].version == a.version else _sighted(a)
            for name, a in self.publisher.current.items()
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
        self._change([replace(entry, outgoing=None, exploration=None) for entry in due])
        for entry in due:
            if not self._catalog.entries[entry.name].outgoing:
                log.info("%r is recounted", entry.name)
                self._services.store.one("UNLINK", *keys_of(self._services.store, entry.shown))

    def _change(self, entries: list[Entry]) -> None:
        """Unless someone else has changed the catalog since these were made from it."""
        if entries:
            examined = self._catalog.revision
            self._catalog = change_catalog(
                self._services.store,
                self._catalog,
                lambda catalog: entries if catalog.revision == examined else [],
            )

    def _allocate(self, counted: Survey | None, level: set[int]) -> dict[str, Allocation]:
        allocations = {}
        for entry in self._catalog.live:
            previous = self.publisher.current.get(entry.name)
            finding = self._analysis.findings.get(entry.name)
            informed = entry.shown.number in level and self._informed(entry, counted)
            found = finding.settled if finding and informed else None
            if allocation := next_allocation(entry, found, previous, now_ms()):
                allocations[entry.name] = allocation
        return allocations

    def _informed(self, entry: Entry, counted: Survey | None) -> bool:
        """Until reading passes the moment of the last allocation, that knew more than we do."""
        previous = self._sightings.get(entry.name)
        return _is_live(counted, previous.seen_s if previous else None)

    def _time_explorations(self) -> None:
        """Each wait is timed from when it is first seen, so a clock that jumps cannot end it."""
        known, self._settles_s = self._settles_s, {}
        for entry in self._catalog.live:
            if exploration := entry.exploration:
                key = entry.name, exploration
                longest_s = time.monotonic() + entry.definition.window_ms / 1000 + _LIVE_S
                settles_s = min(_monotonic_s(exploration.settled_ms), longest_s)
                self._settles_s[key] = known.get(key, settles_s)

    def _advance(self, counted: Survey, level: set[int]) -> None:
        whole = [e for e in self._catalog.live if e.number in level and not e.outgoing]
        changes = (self._won(entry, counted) or self._explored(entry, counted) for entry in whole)
        due = [entry for entry in changes if entry]
        self._change(due)
        for entry in due:
            if entry.winner and self._catalog.entries[entry.name].winner:
                log.info("%r is committed to arm %r", entry.name, entry.winner)

    def _won(self, entry: Entry, counted: Survey) -> Entry | None:
        """Only once, so that `banditd resume` has the last word."""
        if not entry.definition.auto_conclude or entry.state != "running" or entry.auto_concluded:
            return None
        finding = self._analysis.findings.get(entry.name)
        found = finding.settled if finding and _is_live(counted) else None
        if not (found and (winner := found.verdict.arm)):
            return None
        # With all traffic on one arm, a harm that is suspected could never be shown.
        if found.guardrails and found.guardrails.suspected[:, entry.slots.index(winner)].any():
            return None
        return replace(entry, winner=winner, auto_concluded=True)

    def _explored(self, entry: Entry, counted: Survey) -> Entry | None:
        """An explore-then-commit experiment's next stage, if it has been reached."""
        finding = self._analysis.findings.get(entry.name)
        if not finding or finding.exploration_end_ms is None or entry.paused:
            return None
        if entry.exploration:
            settled = counted.taken_s >= self._settles_s[entry.name, entry.exploration]
            return replace(entry, winner=finding.exploration_best) if settled else None
        ended_ms, window_ms = finding.exploration_end_ms, entry.definition.window_ms
        if not _is_live(counted, _monotonic_s(min(ended_ms, now_ms()))):
            return None  # earlier impressions may still be unread
        # Events dated long ago may still be on their way in, so some wait is always kept.
        wait_ms = min(window_ms, _LIVE_S * 1000)
        settled_ms = max(min(ended_ms, now_ms()) + window_ms, now_ms()) + wait_ms
        return replace(entry, exploration=Exploration(ended_ms, settled_ms))


def _is_live(counted: Survey | None, at_s: float | None = None) -> bool:
    """Whether counting has come close to that moment, or else to the present."""
    return counted is not None and counted.taken_s + _LIVE_S >= (at_s or time.monotonic())


def _monotonic_s(time_ms: float) -> float:
    return time.monotonic() + (time_ms - now_ms()) / 1000


def _sighted(allocation: Allocation) -> _Sighting:
    seen_s = time.monotonic()
    dated_s = _monotonic_s(datetime.fromisoformat(allocation.updated_at).timestamp() * 1000)
    return _Sighting(allocation.version, seen_s, min(dated_s, seen_s))
