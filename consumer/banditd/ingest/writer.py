"""Sends calls to Redis from a thread of its own, while the next batch is being decoded."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from banditd.ingest.calls import Calls
from banditd.store.connection import Store

# Calls wait in such numbers that neither thread runs out of work while the other has its turn.
_MAX_UNSENT = 48
_MAX_PER_TRIP = 16


class Superseded(Exception):
    """Redis holds other checkpoints, or another catalog, than the ones that we read under."""


class Writer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._thread = ThreadPoolExecutor(1, "writer")
        self._unsent: deque[Calls] = deque()
        self._waiting: deque[tuple[Future[None], Callable[[], None]]] = deque()
        self._failed = False

    def submit(self, calls: Calls, then: Callable[[], None] = lambda: None) -> None:
        """A later call here raises the failure of these, or runs `then` if there was none."""
        self._unsent.append(calls)
        self._waiting.append((self._thread.submit(self._send_unsent), then))
        while self._waiting and (self._waiting[0][0].done() or len(self._unsent) > _MAX_UNSENT):
            self._settle_oldest()

    def drain(self) -> None:
        while self._waiting:
            self._settle_oldest()

    def reset(self) -> None:
        """Waits out the calls that were submitted, whatever becomes of them."""
        while self._waiting:
            self._waiting.popleft()[0].exception()
        self._failed = False

    def _settle_oldest(self) -> None:
        sent, then = self._waiting.popleft()
        sent.result()
        then()

    def _send_unsent(self) -> None:
        """Many to a round trip, as Redis idles whenever this thread waits for the GIL."""
        trip = [self._unsent.popleft() for _ in range(min(len(self._unsent), _MAX_PER_TRIP))]
        if self._failed or not trip:
            return
        self._failed = True
        replies = self._store.run([command for calls in trip for command in calls])
        if 0 in replies:
            raise Superseded("Redis has other checkpoints or experiments than expected")
        self._failed = False
