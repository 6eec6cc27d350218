"""Holds the lease on publishing through a long refresh, but not through one that is stuck."""

import secrets
import time
from contextlib import suppress
from threading import Thread

from banditd.errors import Unavailable
from banditd.store.allocations import LEASE_MS, Lease, renew_lease, take_lease
from banditd.store.connection import Store

_STUCK_S = 30  # ten times a refresh of 4,000 busy experiments


class LeaseHolder:
    def __init__(self, store: Store, lease_ms: int = LEASE_MS, stuck_s: float = _STUCK_S) -> None:
        self._store, self._lease_ms, self._stuck_s = store, lease_ms, stuck_s
        self._name = secrets.token_hex(8)
        self._claimed_s = 0.0
        self._renewer = Thread()

    def claim(self) -> Lease:
        """Call it once a refresh: that is the sign of life."""
        lease = take_lease(self._store, self._name, self._lease_ms)
        self._claimed_s = time.monotonic()
        if lease != Lease.ELSEWHERE and not self._renewer.is_alive():
            self._renewer = Thread(target=self._renew, name="lease", daemon=True)
            self._renewer.start()
        return lease

    def _renew(self) -> None:
        """It never takes a free lease, so `claim` sees every term begin."""
        while time.monotonic() - self._claimed_s < self._stuck_s:
            with suppress(Unavailable):  # the refresh reports it
                if not renew_lease(self._store, self._name, self._lease_ms):
                    return
            time.sleep(self._lease_ms / 4000)
