"""Prepares a payload once for each change, away from the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from xxhash import xxh3_64

from banditd.web.responses import Payload
from banditd.web.view import View


@lru_cache(1)
def allocations_digest(view: View) -> str:
    """Most refreshes give a new view and leave this as it was."""
    digest = xxh3_64()
    for name in sorted(view.documents):
        digest.update(view.documents[name])
    return digest.hexdigest()


class Latest:
    """The payload of `document(view)`, which is built again when `version(view)` changes."""

    def __init__(
        self,
        view: Callable[[], View],
        document: Callable[[View], object],
        version: Callable[[View], object] = allocations_digest,
    ) -> None:
        self._view, self._document, self._version = view, document, version
        self._thread = ThreadPoolExecutor(1, "payload")  # its own, so it queues behind nothing
        self._built_version: object = None
        self._build: asyncio.Future[Payload] | None = None

    async def payload(self) -> Payload:
        view = self._view()
        version = self._version(view)
        if self._build is None or (self._build.done() and version != self._built_version):
            self._built_version = version
            self._build = asyncio.wrap_future(
                self._thread.submit(lambda: Payload.of(self._document(view)))
            )
        return await asyncio.shield(self._build)  # others wait for it too
