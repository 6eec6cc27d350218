"""How far in time each partition has been read. Forgetting goes by these clocks.

A partition's clock is a time before which all of its records have been read. It moves in two ways:
to the time of a survey once the end offset that the survey saw is passed, which trusts no producer;
and, within a backlog, by the records' own timestamps, so that a long replay forgets as it goes.

Every clock starts where the earliest partition begins. A partition that begins later looks just
like one whose first records are stamped ahead, so it has to catch up as after any other jump.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import median_low

from banditd.clock import latest_credible_ms
from banditd.counting.counts import DAY_MS
from banditd.events.fields import Record
from banditd.kafka.survey import Survey

# Fewer records than this could all come from one producer with a wrong clock.
_TRUSTED_RUN = 16
_RECORDS_PER_SAMPLE = 64
# A longer jump is not believed. Being a day ahead is harmless: forgetting keeps two weeks in hand.
_LONGEST_STEP_MS = DAY_MS


class Clocks:
    def __init__(self, stored: dict[str, int], began_ms: int | None = None) -> None:
        self._clocks = dict(stored)
        self._began_ms = began_ms
        self._goals: dict[str, tuple[int, int]] = {}
        self.event_ms = 0  # the newest record's time that is believed

    def observe(self, partition: str, records: Sequence[Record], now_ms: int) -> None:
        """Notes a run of one partition's records."""
        step = min(_RECORDS_PER_SAMPLE, len(records) // 5 + 1)
        times_ms = [record.timestamp()[1] for record in (*records[::step], records[-1])]
        clock_ms, usual_ms = self._clocks[partition], median_low(times_ms[-5:])
        if usual_ms > now_ms + _LONGEST_STEP_MS:
            return
        if len(records) >= _TRUSTED_RUN and max(times_ms) <= now_ms:
            steps_ms = (later - earlier for earlier, later in pairwise(times_ms))
            passed_ms = max(sum(step for step in steps_ms if abs(step) <= _LONGEST_STEP_MS), 0)
            reached_ms = min(times_ms[-5:])
            clock_ms = clock_ms or min(times_ms[0], self._began_ms or times_ms[0])
            if reached_ms > clock_ms + passed_ms + _LONGEST_STEP_MS:
                # Either traffic had stopped or a clock is wrong. Only time that passes closes it.
                reached_ms = min(reached_ms, clock_ms + 3 * passed_ms)
            clock_ms = self._clocks[partition] = max(self._clocks[partition], reached_ms)
        self.event_ms = max(self.event_ms, min(usual_ms, clock_ms))

    def at(self, partition: str, offset: int, survey: Survey) -> int:
        """The partition's clock, once it has been read up to `offset`."""
        if max(self._clocks[partition], self.event_ms) > (credible_ms := latest_credible_ms()):
            self._drop_future(credible_ms)
        if partition in survey.ends:
            seen = (survey.ends[partition], survey.taken_ms)
            # An older goal is kept until it is reached, or a lagging reader would reach none.
            for end, taken_ms in (self._goals.setdefault(partition, seen), seen):
                if offset >= end:
                    self._clocks[partition] = max(self._clocks[partition], taken_ms)
                    self._goals[partition] = seen
        return self._clocks[partition]

    def _drop_future(self, credible_ms: int) -> None:
        """A wrong clock says nothing of how far reading has come, so that is found out anew."""
        self._clocks = {
            p: at_ms if at_ms <= credible_ms else 0 for p, at_ms in self._clocks.items()
        }
        self._goals = {p: goal for p, goal in self._goals.items() if goal[1] <= credible_ms}
        self.event_ms = self.event_ms if self.event_ms <= credible_ms else 0

    def of(self, partitions: Iterable[str]) -> dict[str, int]:
        return {partition: self._clocks[partition] for partition in partitions}
