"""What the publisher decides by itself: to commit, to conclude, and to archive."""

import time

from msgspec.structs import replace

from banditd.clock import now_ms
from banditd.experiments.entry import Entry, Exploration
from banditd.kafka.survey import Survey
from banditd.publish.analysis import Analysis
from banditd.publish.watermark import LIVE_S, has_caught_up, monotonic_s


class Lifecycle:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._settles_s: dict[tuple[str, Exploration], float] = {}

    def time_explorations(self, entries: list[Entry]) -> None:
        """Each wait is timed from when it is first seen, so a clock that jumps cannot end it."""
        known, self._settles_s = self._settles_s, {}
        for entry in entries:
            if exploration := entry.exploration:
                key = entry.name, exploration
                longest_s = time.monotonic() + entry.definition.window_ms / 1000 + LIVE_S
                settles_s = min(monotonic_s(exploration.settled_ms), longest_s)
                self._settles_s[key] = known.get(key, settles_s)

    def advanced(self, entry: Entry, counted: Survey) -> Entry | None:
        """Its next stage, if it has been reached. It must lack none of its history."""
        return (
            self._ended(entry, counted)
            or self._won(entry, counted)
            or self._explored(entry, counted)
        )

    def is_over(self, entry: Entry, counted: Survey) -> bool:
        """Whether it has ended, and the conversions of its last impressions are counted."""
        if not (entry.winner and (ends_ms := entry.ends_ms)):
            return False
        analyzed = self._analysis.by_experiment.get(entry.name)
        # Events that are dated long ago may still be on their way in, so some wait is always kept.
        closes_ms = max(ends_ms, entry.applied_ms) + entry.definition.longest_window_ms
        return bool(analyzed and analyzed.settled) and counted.taken_s >= monotonic_s(closes_ms)

    def _ended(self, entry: Entry, counted: Survey) -> Entry | None:
        if entry.winner or entry.unread or not (ends_ms := entry.ends_ms):
            return None
        analyzed = self._analysis.by_experiment.get(entry.name)
        if not (analyzed and analyzed.settled and counted.taken_s >= monotonic_s(ends_ms)):
            return None
        return replace(entry, winner=analyzed.settled.verdict.leader or entry.definition.arms[0])

    def _won(self, entry: Entry, counted: Survey) -> Entry | None:
        """Only once, so that `banditd resume` has the last word."""
        if not entry.definition.auto_conclude or entry.state != "running" or entry.auto_concluded:
            return None
        analyzed = self._analysis.by_experiment.get(entry.name)
        found = analyzed.settled if analyzed and has_caught_up(counted) else None
        if not (found and (winner := found.verdict.arm)):
            return None
        # With all traffic on one arm, a harm that is suspected could never be shown.
        if found.guardrails and found.guardrails.suspected[:, entry.slots.index(winner)].any():
            return None
        return replace(entry, winner=winner, auto_concluded=True)

    def _explored(self, entry: Entry, counted: Survey) -> Entry | None:
        """An explore-then-commit experiment's next stage, if it has been reached."""
        analyzed = self._analysis.by_experiment.get(entry.name)
        if not analyzed or analyzed.exploration_end_ms is None or entry.paused:
            return None
        if entry.exploration:
            settled = counted.taken_s >= self._settles_s[entry.name, entry.exploration]
            return replace(entry, winner=analyzed.exploration_best) if settled else None
        ended_ms, window_ms = analyzed.exploration_end_ms, entry.definition.window_ms
        if not has_caught_up(counted, monotonic_s(min(ended_ms, now_ms()))):
            return None  # earlier impressions may still be unread
        # Events dated long ago may still be on their way in, so some wait is always kept.
        wait_ms = min(window_ms, LIVE_S * 1000)
        settled_ms = max(min(ended_ms, now_ms()) + window_ms, now_ms()) + wait_ms
        return replace(entry, exploration=Exploration(ended_ms, settled_ms))
