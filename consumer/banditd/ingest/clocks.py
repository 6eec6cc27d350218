"""How far in time each partition has been read. Expiry and commitment go by these clocks alone.

A partition's clock is a time before which all of its records have been read. It moves in two ways:
to the time of a survey once the end offset that the survey saw is passed, which trusts no producer;
and, within a backlog, by the records' own timestamps, so that a long replay expires as it goes.
"""

from collections.abc import Iterable, Sequence

from banditd.events.fields import Record
from banditd.kafka.survey import Survey

# Fewer records than this could all come from one producer with a wrong clock.
_TRUSTED_RUN = 16
_SAMPLES = 5


class Clocks:
    def __init__(self, started_ms: int) -> None:
        self._started_ms = started_ms
        self._newest_record_ms = 0
        self._clocks: dict[str, int] = {}
        self._goals: dict[str, tuple[int, int]] = {}

    def reset(self, stored: dict[str, int]) -> None:
        self._clocks, self._goals = dict(stored), {}

    def observe(self, partition: str, records: Sequence[Record], now_ms: int) -> int:
        """Notes a run of records, and returns a time by which they had all reached Kafka."""
        sample = [*records[:: len(records) // _SAMPLES + 1], records[-1]]
        times_ms = [record.timestamp()[1] for record in sample]
        earliest_ms, latest_ms = min(times_ms), max(times_ms)
        clock_ms = self._clocks[partition]
        self._newest_record_ms = max(self._newest_record_ms, min(latest_ms, now_ms))
        if len(records) >= _TRUSTED_RUN and clock_ms < earliest_ms <= now_ms:
            self._clocks[partition] = earliest_ms
        return latest_ms if clock_ms <= latest_ms <= now_ms else now_ms

    def at(self, partition: str, offset: int, survey: Survey) -> int:
        """The partition's clock, once it has been counted up to `offset`."""
        if partition in survey.ends:
            seen = (survey.ends[partition], survey.taken_ms)
            # An older goal is kept until it is reached, or a lagging reader would reach none.
            for end, taken_ms in (self._goals.setdefault(partition, seen), seen):
                if offset >= end:
                    self._clocks[partition] = max(self._clocks[partition], taken_ms)
                    self._goals[partition] = seen
        return self._clocks[partition]

    def of(self, partitions: Iterable[str]) -> dict[str, int]:
        return {partition: self._clocks[partition] for partition in partitions}

    def expiry_cap_ms(self, longest_memory_ms: int, now_ms: int) -> int:
        """Keeps the end of an old backlog from expiring the moment that the clocks jump to now."""
        uptime_ms = now_ms - self._started_ms
        return now_ms if uptime_ms > longest_memory_ms else self._newest_record_ms + uptime_ms
