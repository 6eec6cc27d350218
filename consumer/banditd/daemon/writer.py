"""Sends calls to Redis from a thread of its own, while the next batch is being decoded."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from banditd.daemon.calls import Calls
from banditd.store.connection import Store

_MAX_IN_FLIGHT = 8


class Superseded(Exception):
    """Redis holds other checkpoints, or another catalog, than the ones that we read under."""


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "writer")
        self._in_flight: deque[Future[None]] = deque()
        self._failed = False

    def submit(self, calls: Calls) -> None:
        """Raises the failure of an earlier call, if there was one."""
        self._in_flight.append(self._thread.submit(self._send, calls))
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

    def _send(self, calls: Calls) -> None:
        if self._failed:
            return
        self._failed = True
        replies = self._store.run(calls.commands)
        if not all(replies[i] for i in calls.ingests):
            raise Superseded
        self._failed = False
