"""Keeps Redis, the allocations topic and this replica agreed on the current allocations."""

import time
from functools import partial

import msgspec

from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.kafka.outbox import ENTRY_HEADER, RESULT_HEADER, Outbox
from banditd.publish.evidence import EVIDENCE_HEADER
from banditd.publish.keeper import EvidenceKeeper
from banditd.publish.lease import LeaseHolder
from banditd.publish.recall import Reading, Recall
from banditd.publish.results import Results
from banditd.services import Services
from banditd.store.allocations import Lease, end_lease, read_allocations, swap_allocations
from banditd_schemas.allocation import Allocation

_WHOLE_EVERY_S = 60
_decode = msgspec.json.Decoder(Allocation).decode


class Publisher:
    """One replica at a time publishes, which keeps versions in order on the topic."""

    def __init__(self, services: Services, recovered: dict[str, Allocation]) -> None:
        config = services.config
        self._store = services.store
        self._outbox = Outbox(config.kafka, config.allocations_topic, services.vitals.unwritten)
        self._lease = LeaseHolder(self._store)
        self._keeper, self._recall = EvidenceKeeper(services), Recall(services)
        self._stored: dict[str, bytes] = {}
        self._sent: dict[str, tuple[int, int]] = {}  # on the topic: version, serial of evidence
        self._next_whole_s = 0.0
        self.results = Results(self._store)
        self.leading = False
        # The newest seen. These outlive a Redis that loses them.
        self.current = dict(recovered)
        self.documents = {name: msgspec.json.encode(each) for name, each in recovered.items()}

    def observe(self, catalog: Catalog) -> None:
        # What is over changes no more, so it is read again only in case Redis has lost it.
        if again := time.monotonic() >= self._next_whole_s:
            self._next_whole_s = time.monotonic() + _WHOLE_EVERY_S
        over = {e.name for e in catalog.entries.values() if not again and self.has_sent(e)}
        read = read_allocations(self._store, [name for name in catalog.entries if name not in over])
        self._stored = {name: self._stored[name] for name in over & self._stored.keys()} | read
        for name, document in read.items():
            if document != self.documents.get(name):
                allocation = _decode(document)
                if name not in self.current or allocation.version >= self.current[name].version:
                    self.current[name], self.documents[name] = allocation, document
        if self.leading:
            live = [entry.name for entry in catalog.live]
            self._keeper.learn(self._recall.poll([n for n in live if n in self._stored] or live))
            self._keeper.review(self._recall.state)
            if again:
                self.results.mend()

    def has_sent(self, entry: Entry) -> bool:
        """Whether it is over, and its last allocation is out."""
        if entry.is_live:
            return False
        last = self.current.get(entry.name)
        final = not last if entry.deleted else bool(last and last.archived)
        return final and (not self.leading or self._sent.get(entry.name) == self._due(entry))

    def keep_to(self, catalog: Catalog) -> None:
        """Drops the allocations of deleted experiments, and forgets those that have lapsed."""
        for name in self.current.keys() | self._stored.keys():
            if not (entry := catalog.entries.get(name)) or entry.deleted:
                self.current.pop(name, None)
                self.documents.pop(name, None)
                if self._stored.pop(name, None) and entry:
                    self._store.one("DEL", self._store.allocation_key(name))
        for name in self._sent.keys() - catalog.entries.keys():
            del self._sent[name]

    def elect(self) -> None:
        lease = self._lease.claim()
        if lease == Lease.TAKEN:
            self._sent, self._next_whole_s = {}, 0
            self._recall.again()
        if lease == Lease.ELSEWHERE and self.leading:
            # We were too slow, and may have written an old version over our successor's.
            # Ending its term makes the next holder send everything again.
            self.resign()
        self.leading = lease != Lease.ELSEWHERE
        self._outbox.poll()

    def publish(self, entries: list[Entry], new: dict[str, Allocation]) -> None:
        encoded = {name: msgspec.json.encode(allocation) for name, allocation in new.items()}
        wanted = self.documents | encoded
        due = {name: each for name, each in wanted.items() if each != self._stored.get(name)}
        for name in swap_allocations(self._store, self._stored, due):
            self._stored[name] = self.documents[name] = due[name]
            if name in new:
                self.current[name] = new[name]
        if self._recall.state == Reading.DONE:  # until then, a record might erase evidence
            for entry in entries:
                self._mirror(entry)

    def resign(self) -> None:
        if self.leading:
            self._outbox.flush()
            end_lease(self._store)

    def _mirror(self, entry: Entry) -> None:
        """The entry and its evidence ride in headers, so that an emptied Redis gets them back."""
        name = entry.name
        if not entry.deleted and (name not in self._stored or name not in self.current):
            return
        if self._sent.get(name) == (due := self._due(entry)):
            return
        headers = [(ENTRY_HEADER, msgspec.json.encode(entry))]
        if evidence := self._keeper.of(entry):
            headers.append((EVIDENCE_HEADER, evidence.encode()))
        if result := self.results.encoded(entry):
            headers.append((RESULT_HEADER, result))
        elif entry.archived_ms and not entry.deleted:
            return  # the topic may have the only copy
        self._sent[name] = due
        self._outbox.send(
            name, self.documents.get(name), headers, partial(self._sent.pop, name, None)
        )

    def _due(self, entry: Entry) -> tuple[int, int]:
        evidence = self._keeper.of(entry)
        version = 0 if entry.deleted else self.current[entry.name].version
        return version, evidence.serial if evidence else 0
