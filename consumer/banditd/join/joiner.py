"""The process that joins the logs of a replica's shards, so that a replica can use two cores.

A shard goes with a partition, so Kafka's group decides who owns it. The replica only says which
shards are its own: all else reaches this process through Redis.
"""

import gc
import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from typing import Any, Self

from banditd.errors import Superseded, Unavailable, UserError
from banditd.experiments.catalog import Catalog
from banditd.join.owner import Owner
from banditd.memory import budget_bytes, needed_bytes
from banditd.store.catalog import read_catalog
from banditd.store.connection import Store
from banditd.store.owned import Deposed
from banditd.store.shards import Shards
from banditd_schemas.config import Config
from banditd_schemas.limits import MAX_SHARDS

log = logging.getLogger(__name__)

# A join costs less for each row when it has more of them, so a busy process waits for more.
_SHORTEST_CYCLE_S, _LONGEST_CYCLE_S, _BUSY_SHARE = 0.1, 0.4, 1 / 4
_RETRY_S = 1  # also time to hear from the group, if another replica took a shard by right
_OWNED_FOR_S = 3  # unless the replica says so again; one that is frozen loses its partitions
_KEPT_S = 15  # an eager rebalance takes all partitions away, and may give the same ones back
_LAST_JOIN_S = 2


class Joiner:
    """Enter it before any thread is started, as it forks."""

    def __init__(self, config: Config) -> None:
        forking = multiprocessing.get_context("fork")
        self._owned_until_s = forking.RawArray("d", MAX_SHARDS)
        self._stopping = forking.RawValue("b", False)
        self._process = forking.Process(target=self._run, args=(config, os.getpid()), name="join")

    def __enter__(self) -> Self:
        gc.freeze()  # or a collection in either process would copy the pages that they share
        self._process.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """After one last join."""
        self._stopping.value = True
        self._process.join(_LAST_JOIN_S)
        self._process.kill()

    def own(self, shards: range, partitions: list[str], owned: set[str]) -> None:
        if not self._process.is_alive():
            raise UserError(f"the join process ended, with exit code {self._process.exitcode}")
        now_s, partitions = time.monotonic(), sorted(partitions)
        for shard in shards:
            if partitions[shard % len(partitions)] in owned:
                self._owned_until_s[shard] = now_s + _OWNED_FOR_S
            else:
                self._owned_until_s[shard] = min(self._owned_until_s[shard], now_s)

    def _run(self, config: Config, replica_id: int) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)  # the replica first appends its last batch
        owners, last_round = _Owners(config, self._owned_until_s), False
        while os.getppid() == replica_id and not last_round:
            last_round = bool(self._stopping.value)
            time.sleep(owners.step(at_once=last_round))


class _Owners:
    def __init__(self, config: Config, owned_until_s: Any) -> None:
        self._config, self._owned_until_s = config, owned_until_s
        self._budget_bytes = budget_bytes(config)
        self._store: Store | None = None
        self._shards: Shards | None = None
        self._owners: dict[int, Owner] = {}
        self._next_join_s = self._next_claim_s = 0.0

    def step(self, *, at_once: bool) -> float:
        """Does a little of what is due, and returns how long to rest."""
        now_s, until_s = time.monotonic(), self._owned_until_s[:]
        self._owners = {s: o for s, o in self._owners.items() if until_s[s] > now_s - _KEPT_S}
        owned = [shard for shard, until in enumerate(until_s) if until > now_s]
        try:
            if at_once or now_s >= self._next_join_s:
                self._next_join_s = now_s + _SHORTEST_CYCLE_S
                behind = self._serve(owned, self._join)
                cycle_s = (time.monotonic() - now_s) / _BUSY_SHARE
                cycle_s = min(max(cycle_s, _SHORTEST_CYCLE_S), _LONGEST_CYCLE_S)
                self._next_join_s = now_s if behind else now_s + cycle_s
            if self._serve(owned, Owner.snapshot):
                return 0
        except Superseded:
            self._shards = None
        except Unavailable as error:
            log.warning("counting waits: %s", error)
            return _RETRY_S
        except UserError:
            return _RETRY_S  # the replica meets it too, says so, and exits
        return 0 if at_once else max(self._next_join_s - time.monotonic(), 0)

    def _serve(self, owned: list[int], work: Callable[[Owner, Shards], bool]) -> bool:
        """Returns whether more of that work is waiting."""
        waiting = False
        for shard in owned:
            store = self._store = self._store or Store(self._config)
            shards = self._shards = self._shards or Shards(store, read_catalog(store, Catalog()))
            try:
                if shard not in self._owners and time.monotonic() >= self._next_claim_s:
                    self._owners[shard] = Owner(store, shard, shards)
                waiting |= shard in self._owners and work(self._owners[shard], shards)
            except Deposed:
                log.info("shard %d was changed by another: it will be loaded again", shard)
                self._owners.pop(shard, None)
                self._next_claim_s = time.monotonic() + _RETRY_S
        return waiting

    def _join(self, owner: Owner, shards: Shards) -> bool:
        remembered = sum(each.people.nbytes for each in self._owners.values())
        return owner.join(shards, spare_bytes=self._budget_bytes - needed_bytes(remembered))
