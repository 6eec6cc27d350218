"""Sends calls to Redis from a thread of its own, while the next batch is being decoded."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from banditd.daemon.calls import Calls
from banditd.store.connection import Store

_MAX_IN_FLIGHT = 12


class Superseded(Exception):
    """Redis holds other checkpoints, or another catalog, than the ones that we read under."""


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "writer")
        self._unsent: deque[Calls] = deque()
        self._in_flight: deque[Future[None]] = deque()
        self._failed = False

    def submit(self, calls: Calls) -> None:
        """Raises the failure of an earlier call, if there was one."""
        self._unsent.append(calls)
        self._in_flight.append(self._thread.submit(self._send_unsent))
        while self._in_flight and (
            self._in_flight[0].done() or len(self._in_flight) > _MAX_IN_FLIGHT
        ):
            self._in_flight.popleft().result()

    def drain(self) -> None:
        while self._in_flight:
            self._in_flight.popleft().result()

    def reset(self) -> None:
        """Waits out the calls in flight, whatever becomes of them."""
        while self._in_flight:
            self._in_flight.popleft().exception()
        self._failed = False

    def _send_unsent(self) -> None:
        """All in one round trip, as Redis idles whenever this thread waits for the GIL."""
        waiting = [self._unsent.popleft() for _ in range(len(self._unsent))]
        if self._failed or not waiting:
            return
        self._failed = True
        replies = self._store.run([command for calls in waiting for command in calls])
        if 0 in replies:
            raise Superseded
        self._failed = False
