"""Which shards this replica joins. A shard goes with a partition, so Kafka's group decides."""

import logging
import time

from banditd.ingest.owner import Owner
from banditd.ingest.shards import Shards
from banditd.memory import budget_bytes, needed_bytes
from banditd.services import Services
from banditd.store.owned import Deposed

log = logging.getLogger(__name__)

_JOIN_EVERY_S = 0.1  # a join costs less for each row when it has more of them
_LONGEST_TURN_S = 0.5  # then Kafka is polled again
_CLAIM_AGAIN_S = 1  # time to hear from the group, if another replica took the shard by right
_KEPT_S = 15  # an eager rebalance takes all partitions away, and may give the same ones back


class Ownership:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._budget_bytes = budget_bytes(services.config)
        self._owners: dict[int, Owner] = {}
        self._owned_s: dict[int, float] = {}
        self._next_claim_s = self._next_join_s = 0.0
        self.busy = False  # whether work is waiting

    def step(self, shards: Shards, partitions: set[str], *, at_once: bool = False) -> None:
        self.busy, started_s = False, time.monotonic()
        joining = at_once or started_s >= self._next_join_s
        if joining:
            self._next_join_s = started_s + _JOIN_EVERY_S
        for shard in self._own(partitions):
            try:
                if shard not in self._owners and started_s >= self._next_claim_s:
                    self._owners[shard] = Owner(self._services.store, shard, shards)
                if owner := self._owners.get(shard):
                    self._serve(owner, shards, joining=joining)
            except Deposed:
                log.info("shard %d was changed by another: it will be loaded again", shard)
                self._owners.pop(shard, None)
                self._next_claim_s = time.monotonic() + _CLAIM_AGAIN_S

    def _serve(self, owner: Owner, shards: Shards, *, joining: bool) -> None:
        until_s = time.monotonic() + _LONGEST_TURN_S / len(self._owners)
        while joining and owner.join(shards, self._spare_bytes()):
            if time.monotonic() > until_s:
                self.busy, self._next_join_s = True, 0
                break
        self.busy |= owner.snapshot(shards)

    def _own(self, partitions: set[str]) -> list[int]:
        every, now_s = sorted(self._services.surveyor.latest.partitions), time.monotonic()
        own = [s for s in self._services.store.shards if every[s % len(every)] in partitions]
        self._owned_s |= dict.fromkeys(own, now_s)
        self._owners = {s: o for s, o in self._owners.items() if self._owned_s[s] > now_s - _KEPT_S}
        return own

    def _spare_bytes(self) -> int:
        remembered = sum(owner.people.nbytes for owner in self._owners.values())
        return self._budget_bytes - needed_bytes(remembered)
