"""The refresh loop: counts in, allocations and status out."""

import logging

from msgspec.structs import replace

from banditd.clock import now_ms
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry, Exploration
from banditd.policy.allocate import next_allocation
from banditd.publish.analysis import Analysis
from banditd.publish.publisher import Publisher
from banditd.publish.status import build_status
from banditd.services import Services
from banditd.store.catalog import change_catalog, sync_catalog
from banditd.store.ledger import ledger_key
from banditd.store.progress import read_clocks, read_progress
from banditd.web.view import View
from banditd_schemas.allocation import Allocation

log = logging.getLogger(__name__)

# Reading that is this close to the present counts as live, and not as a backlog.
_LIVE_MS = 5000


class Refresh:
    def __init__(
        self, services: Services, catalog: Catalog, recovered: dict[str, Allocation]
    ) -> None:
        self._services = services
        self._catalog = catalog
        self._analysis = Analysis(services.store, compacting=True)
        self.publisher = Publisher(services, recovered)

    def step(self) -> View:
        store, publisher = self._services.store, self.publisher
        publisher.elect()
        # Allocations before the catalog: one made under a newer catalog then fails our swap.
        publisher.observe(list(self._catalog.entries))
        self._catalog = sync_catalog(store, self._catalog)
        for entry in self._catalog.entries.values():
            if entry.deleted:
                publisher.drop(entry.name)

        if publisher.leading:
            self._finish_recounts()
        started_ms, watermark_ms, level = now_ms(), self._watermark_ms(), self._level()
        behind = watermark_ms < started_ms - _LIVE_MS
        # While catching up, all weights hold, and assessing the part read so far would be waste.
        partly = behind and any(self._informed(e, watermark_ms) for e in self._catalog.live)
        self._analysis.update(self._catalog.shown, started_ms, watermark_ms if partly else None)
        # Redis may have lost data while the counts were being read.
        watermark_ms = min(watermark_ms, self._watermark_ms())
        if publisher.leading:
            self._advance_explorations(watermark_ms, level)
            allocations = self._allocate(watermark_ms, level)
            publisher.publish(list(self._catalog.entries.values()), allocations)

        memory, findings = store.memory(), self._analysis.findings
        status = build_status(store, self._catalog.live, findings, publisher.current, memory)
        allocations, documents = dict(publisher.current), dict(publisher.documents)
        return View(status, allocations, documents, watermark_ms, memory)

    def _watermark_ms(self) -> int:
        """Every record that reached Kafka before this time has been counted."""
        partitions = self._services.surveyor.latest.partitions
        return min(read_clocks(self._services.store, partitions).values())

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
                self._services.store.one("UNLINK", ledger_key(self._services.store, entry.shown))

    def _change(self, entries: list[Entry]) -> None:
        """Unless someone else has changed the catalog since these were made from it."""
        if entries:
            examined = self._catalog.revision
            self._catalog = change_catalog(
                self._services.store,
                self._catalog,
                lambda catalog: entries if catalog.revision == examined else [],
            )

    def _allocate(self, watermark_ms: int, level: set[int]) -> dict[str, Allocation]:
        allocations = {}
        for entry in self._catalog.live:
            previous = self.publisher.current.get(entry.name)
            finding = self._analysis.findings.get(entry.name)
            informed = entry.shown.number in level and self._informed(entry, watermark_ms)
            preferred = finding.preferred if finding and informed else None
            if allocation := next_allocation(entry, preferred, previous, now_ms()):
                allocations[entry.name] = allocation
        return allocations

    def _informed(self, entry: Entry, watermark_ms: int) -> bool:
        """Until reading passes the moment of the last allocation, that knew more than we do."""
        previous = self.publisher.current.get(entry.name)
        return watermark_ms + _LIVE_MS >= (previous.version if previous else now_ms())

    def _advance_explorations(self, watermark_ms: int, level: set[int]) -> None:
        whole = [e for e in self._catalog.live if e.number in level and not e.outgoing]
        due = [new for entry in whole if (new := self._explored(entry, watermark_ms))]
        self._change(due)
        for entry in due:
            if entry.winner and self._catalog.entries[entry.name].winner:
                log.info("%r is committed to arm %r", entry.name, entry.winner)

    def _explored(self, entry: Entry, watermark_ms: int) -> Entry | None:
        """An explore-then-commit experiment's next stage, if it has been reached."""
        finding = self._analysis.findings.get(entry.name)
        if not finding or finding.exploration_end_ms is None or entry.paused:
            return None
        if entry.exploration:
            settled = watermark_ms >= entry.exploration.settled_ms
            return replace(entry, winner=finding.exploration_best) if settled else None
        ended_ms, window_ms = finding.exploration_end_ms, entry.definition.window_ms
        if watermark_ms + _LIVE_MS < min(ended_ms, now_ms()):
            return None  # earlier impressions may still be unread
        # Events dated long ago may still be on their way in, so some wait is always kept.
        wait_ms = min(window_ms, _LIVE_MS)
        settled_ms = max(min(ended_ms, now_ms()) + window_ms, now_ms()) + wait_ms
        return replace(entry, exploration=Exploration(ended_ms, settled_ms))
