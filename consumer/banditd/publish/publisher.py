"""Keeps Redis, the allocations topic and this replica agreed on the current allocations."""

from functools import partial

import msgspec

from banditd.experiments.entry import Entry
from banditd.kafka.outbox import ENTRY_HEADER, Outbox
from banditd.publish.evidence import EVIDENCE_HEADER
from banditd.publish.keeper import EvidenceKeeper
from banditd.publish.lease import LeaseHolder
from banditd.publish.recall import Reading, Recall
from banditd.services import Services
from banditd.store.allocations import Lease, end_lease, read_allocations, swap_allocations
from banditd_schemas.allocation import Allocation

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
        self.leading = False
        # The newest seen. These outlive a Redis that loses them.
        self.current = dict(recovered)
        self.documents = {name: msgspec.json.encode(each) for name, each in recovered.items()}

    def observe(self, names: list[str]) -> None:
        self._stored = read_allocations(self._store, names)
        for name, document in self._stored.items():
            if document != self.documents.get(name):
                allocation = _decode(document)
                if name not in self.current or allocation.version >= self.current[name].version:
                    self.current[name], self.documents[name] = allocation, document
        if self.leading:
            self._keeper.learn(self._recall.poll(list(self._stored) or names))
            self._keeper.review(self._recall.state)

    def elect(self) -> None:
        lease = self._lease.claim()
        if lease == Lease.TAKEN:
            self._sent = {}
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

    def drop(self, name: str) -> None:
        self.current.pop(name, None)
        self.documents.pop(name, None)
        if self._stored.pop(name, None):
            self._store.one("DEL", self._store.allocation_key(name))

    def resign(self) -> None:
        if self.leading:
            self._outbox.flush()
            end_lease(self._store)

    def _mirror(self, entry: Entry) -> None:
        """The entry and its evidence ride in headers, so that an emptied Redis gets them back."""
        name = entry.name
        if not entry.deleted and (name not in self._stored or name not in self.current):
            return
        version = 0 if entry.deleted else self.current[name].version
        evidence = self._keeper.of(entry)
        due = version, evidence.serial if evidence else 0
        if self._sent.get(name) != due:
            self._sent[name] = due
            headers = [(ENTRY_HEADER, msgspec.json.encode(entry))]
            if evidence:
                headers.append((EVIDENCE_HEADER, evidence.encode()))
            retry = partial(self._sent.pop, name, None)
            self._outbox.send(name, self.documents.get(name), headers, retry)
