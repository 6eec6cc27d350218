"""Long lists of experiments and of segments: searched, filtered, sorted and cut into pages."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from banditd.report.headline import leader_of, people_in
from banditd_schemas.names import folded
from banditd_schemas.status import ExperimentStatus, SegmentStatus

Item = TypeVar("Item")
Named = tuple[str, ExperimentStatus]

STATES = "running", "paused", "concluded", "archived"
_EXPERIMENTS_PER_PAGE = 50
_SEGMENTS_PER_PAGE = 20
_MOST_WORDS = 10  # of a search


def _gain(experiment: ExperimentStatus) -> float:
    leader = leader_of(experiment)
    if not (leader and (lift := experiment.arms[leader].lift)):
        return -math.inf
    return lift.estimate if experiment.better == "higher" else -lift.estimate


# Sorting is stable, and starts from the newest.
ORDERS: dict[str, Callable[[str, ExperimentStatus], float | str]] = {
    "newest": lambda _, each: each.state == "archived",
    "name": lambda name, _: folded(name),
    "people": lambda _, each: -people_in(each),
    "lift": lambda _, each: -_gain(each),
    "saved": lambda _, each: -each.saved.estimate if each.saved else math.inf,
}


@dataclass(frozen=True)
class Query:
    search: str = ""
    state: str = ""  # any
    sort: str = "newest"
    page: int = 1


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    number: int
    last_number: int
    skipped: int
    total: int


def list_experiments(
    experiments: dict[str, ExperimentStatus], query: Query
) -> tuple[Page[Named], Counter[str]]:
    """Also says how many in each state match the search. `experiments` has the oldest first."""
    found = list(reversed(experiments.items()))
    found = _matching(found, query, lambda each: " ".join([each[0], *each[1].arms]))
    states: Counter[str] = Counter(each.state for _, each in found)
    found = [each for each in found if query.state in ("", each[1].state)]
    found.sort(key=lambda each: ORDERS[query.sort](*each))
    return _page(found, query, _EXPERIMENTS_PER_PAGE), states


def list_segments(experiment: ExperimentStatus, query: Query) -> Page[SegmentStatus]:
    """The busiest first."""
    found = _matching(experiment.segments, query, lambda each: " ".join(each.when.values()))
    return _page(sorted(found, key=lambda each: -segment_people(each)), query, _SEGMENTS_PER_PAGE)


def segment_people(segment: SegmentStatus) -> int:
    return sum(arm.impressions for arm in segment.arms.values())


def _matching(items: list[Item], query: Query, text_of: Callable[[Item], str]) -> list[Item]:
    if not (words := folded(query.search).split()[:_MOST_WORDS]):
        return items
    texts = (folded(text_of(item)) for item in items)
    return [item for item, text in zip(items, texts, strict=True) if all(w in text for w in words)]


def _page(items: list[Item], query: Query, size: int) -> Page[Item]:
    """A list may shrink under its reader, so a page past the end is the last one."""
    last_number = max(math.ceil(len(items) / size), 1)
    number = min(query.page, last_number)
    skipped = (number - 1) * size
    return Page(items[skipped : skipped + size], number, last_number, skipped, len(items))
