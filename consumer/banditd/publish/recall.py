"""Reads the saved evidence back from the allocations topic, without holding up the refresh."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from enum import Enum, auto

import msgspec

from banditd.errors import Unavailable
from banditd.kafka.scan import scan
from banditd.publish.evidence import EVIDENCE_HEADER, Evidence
from banditd.services import Services

log = logging.getLogger(__name__)

_decode = msgspec.msgpack.Decoder(Evidence).decode
# Where the topic is long, its experiments are busy, and this many records each will find them.
_TAIL_RECORDS = 50


class Reading(Enum):
    UNDER_WAY = auto()
    FAILING = auto()  # unlike a first try, this holds no weights: it might go on for good
    DONE = auto()


class Recall:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._thread = ThreadPoolExecutor(1, "recall")
        self._future: Future[dict[str, Evidence]] | None = None
        self.state = Reading.UNDER_WAY

    def again(self) -> None:
        """Another replica may have written since."""
        self._future, self.state = None, Reading.UNDER_WAY

    def poll(self, names: list[str]) -> dict[str, Evidence]:
        """What the topic holds, once; otherwise nothing."""
        if self.state == Reading.DONE:
            return {}
        self._future = future = self._future or self._thread.submit(self._read, set(names))
        if not future.done():
            return {}
        self._future = None
        try:
            found = future.result()
        except Unavailable as error:
            topic = self._services.config.allocations_topic
            self._services.vitals.unwritten[topic] += 1
            log.warning("cannot write to %r before it has been read: %s", topic, error)
            self.state = Reading.FAILING
            return {}
        self.state = Reading.DONE
        return found

    def _read(self, names: set[str]) -> dict[str, Evidence]:
        found: dict[str, Evidence] = {}
        topics = [self._services.config.allocations_topic]
        for last in (_TAIL_RECORDS * len(names), None):
            for record in scan(self._services.cluster, topics, last):
                header = dict(record.headers() or {}).get(EVIDENCE_HEADER)
                if isinstance(header, bytes):
                    with suppress(msgspec.DecodeError, UnicodeDecodeError):  # not ours
                        found[(record.key() or b"").decode()] = _decode(header)
            if names <= found.keys():
                break
        return found
