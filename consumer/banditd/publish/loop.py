"""The refresh loop: counts in, allocations and status out."""

import logging

from msgspec.structs import replace

from banditd.clock import now_ms
from banditd.experiments.catalog import Catalog, Entry, Exploration
from banditd.policy.allocate import next_allocation
from banditd.publish.analysis import Analysis
from banditd.publish.publisher import Publisher
from banditd.publish.status import build_status
from banditd.services import Services
from banditd.store.catalog import change_catalog, sync_catalog
from banditd.store.progress import read_clocks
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

        started_ms, watermark_ms = now_ms(), self._watermark_ms()
        behind = watermark_ms < started_ms - _LIVE_MS
        # While catching up, all weights hold, and assessing the part read so far would be waste.
        partly = behind and any(self._informed(e, watermark_ms) for e in self._catalog.live)
        self._analysis.update(self._catalog.live, started_ms, watermark_ms if partly else None)
        # Redis may have lost data while the counts were being read.
        watermark_ms = min(watermark_ms, self._watermark_ms())
        if publisher.leading:
            self._advance_explorations(watermark_ms)
            publisher.publish(list(self._catalog.entries.values()), self._allocate(watermark_ms))

        status = build_status(store, self._catalog.live, self._analysis.findings, publisher.current)
        allocations, documents = dict(publisher.current), dict(publisher.documents)
        return View(status, allocations, documents, watermark_ms, store.memory())

    def _watermark_ms(self) -> int:
        """Every record that reached Kafka before this time has been counted."""
        partitions = self._services.surveyor.latest.partitions
        return min(read_clocks(self._services.store, partitions).values())

    def _allocate(self, watermark_ms: int) -> dict[str, Allocation]:
        allocations = {}
        for entry in self._catalog.live:
            previous = self.publisher.current.get(entry.name)
            finding = self._analysis.findings.get(entry.name)
            preferred = (
                finding.preferred if finding and self._informed(entry, watermark_ms) else None
            )
            if allocation := next_allocation(entry, preferred, previous, now_ms()):
                allocations[entry.name] = allocation
        return allocations

    def _informed(self, entry: Entry, watermark_ms: int) -> bool:
        """Until reading passes the moment of the last allocation, that knew more than we do."""
        previous = self.publisher.current.get(entry.name)
        return watermark_ms + _LIVE_MS >= (previous.version if previous else now_ms())

    def _advance_explorations(self, watermark_ms: int) -> None:
        due = [new for entry in self._catalog.live if (new := self._explored(entry, watermark_ms))]
        if not due:
            return
        examined = self._catalog.revision
        self._catalog = change_catalog(
            self._services.store,
            self._catalog,
            lambda catalog: due if catalog.revision == examined else [],
        )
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
