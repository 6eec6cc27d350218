"""How far counting has come, judged by offsets alone, so that no clock can mislead it."""

import time
from dataclasses import dataclass

from banditd.clock import now_ms
from banditd.kafka.cluster import locate
from banditd.kafka.survey import Survey
from banditd.store.checkpoints import Checkpoints, read_checkpoints
from banditd.store.connection import Store
from banditd.store.log import read_heads
from banditd.store.progress import read_progress

LIVE_S = 5  # reading that is this close to the present counts as live, and not as a backlog
_MOST_GOALS = 64


@dataclass
class _Goal:
    survey: Survey
    heads: list[int] | None = None  # of the shards' logs, once they held all that the survey saw


class Watermark:
    def __init__(self, store: Store, first: Survey) -> None:
        self._store = store
        self._goals = [_Goal(first)]
        self._latest = first
        self._offsets: dict[str, int] = {}
        self._earlier_offsets: dict[str, int] = {}  # read before the next survey begins

    @property
    def oldest(self) -> Survey:
        """Counting has come no further than about this one."""
        return self._goals[0].survey

    def counted(self, latest: Survey) -> Survey | None:
        """The newest survey whose records are all counted. It goes back if Redis does."""
        self._aim_at(latest)
        self._offsets = _appended(read_checkpoints(self._store), latest)
        heads = read_heads(self._store)
        joined = [progress.joined for progress, _ in read_progress(self._store)]
        for goal in self._goals:
            if not self._is_appended(goal.survey):
                goal.heads = None
            elif not (goal.heads and _reached(heads, goal.heads)):
                goal.heads = heads
        met = [
            i for i, goal in enumerate(self._goals) if goal.heads and _reached(joined, goal.heads)
        ]
        if not met:
            return None
        del self._goals[: met[-1]]
        return self.oldest

    def _aim_at(self, survey: Survey) -> None:
        if survey is self._latest:
            return
        earlier = self._earlier_offsets
        self._latest, self._earlier_offsets = survey, self._offsets
        # A partition that has been cut short takes new records at offsets that look counted.
        if all(end >= earlier.get(partition, 0) for partition, end in survey.ends.items()):
            self._goals.append(_Goal(survey))
        if len(self._goals) > _MOST_GOALS:
            goals = self._goals
            crowded = min(
                range(1, len(goals) - 1),
                key=lambda i: goals[i + 1].survey.taken_s - goals[i - 1].survey.taken_s,
            )
            del goals[crowded]

    def _is_appended(self, survey: Survey) -> bool:
        return all(
            partition in survey.ends and self._offsets.get(partition, -1) >= survey.ends[partition]
            for partition in survey.partitions
        )


def has_caught_up(counted: Survey | None, at_s: float | None = None) -> bool:
    """Whether counting has come close to that moment, or else to the present."""
    return counted is not None and counted.taken_s + LIVE_S >= (at_s or time.monotonic())


def monotonic_s(time_ms: float) -> float:
    return time.monotonic() + (time_ms - now_ms()) / 1000


def _appended(shards: list[Checkpoints], survey: Survey) -> dict[str, int]:
    """The offset that every shard has reached, in the topics that now have these names."""
    offsets = {}
    for partition in survey.partitions:
        topic_id = survey.topic_ids[locate(partition).topic]  # empty if the broker does not tell
        stored = [shard.get(partition) for shard in shards]
        offsets[partition] = min(
            c.offset if c and (not topic_id or c.topic_id in ("", topic_id)) else -1 for c in stored
        )
    return offsets


def _reached(positions: list[int], goals: list[int]) -> bool:
    return all(position >= goal for position, goal in zip(positions, goals, strict=True))
