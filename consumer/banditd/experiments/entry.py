"""One experiment in the catalog: its definition, and what has been decided about it."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from banditd_schemas.allocation import State
from banditd_schemas.durations import milliseconds
from banditd_schemas.experiment import Experiment
from banditd_schemas.limits import LISTED_AFTER_ARCHIVING_MS
from banditd_schemas.names import folded

_COUNTING_KEYS = (
    "reward",
    "window",
    "clock_skew",
    "goal",
    "refunds",
    "cap",
    "starts",
    "metrics",
    "segments",
)


class Exploration(Struct, frozen=True):
    ended_ms: int  # in impression time
    settled_ms: int  # the commit waits until every partition is read this far


class Format1(Struct, frozen=True):
    """Where release 0.1.0 left an experiment's counts and units."""

    incarnation: int
    memory_ms: int


class Entry(Struct, frozen=True, omit_defaults=True):
    name: str
    definition: Experiment
    slots: tuple[str, ...]  # every arm that it ever had; stored counts refer to these positions
    applied: tuple[str, ...]  # digests of recent definitions, the current one last
    number: int = 0  # stored rows and counts go by this; a recount gets a new one
    # By partition: the first offset that counts, and the topic's id. Others count from their start.
    since: dict[str, tuple[int, str]] = {}
    remembered: tuple[tuple[int, int], ...] = ()  # until when each earlier `remember` held, in ms
    revision: int = 0
    applied_ms: int = 0  # when it was first applied
    archived_ms: int = 0
    paused: bool = False
    deleted: bool = False
    winner: str | None = None
    auto_concluded: bool = False
    exploration: Exploration | None = None
    outgoing: "Entry | None" = None  # as it was counted before a recount that is under way
    format_1: Format1 | None = None
    unread: dict[str, Any] = {}  # what a newer release stored; see `experiments.stored`

    @property
    def state(self) -> State:
        return "concluded" if self.winner else "paused" if self.paused else "running"

    @property
    def ends_ms(self) -> int | None:
        return self.definition.ends_ms(self.applied_ms)

    @property
    def is_live(self) -> bool:
        return not (self.deleted or self.archived_ms)

    def has_lapsed(self, now_ms: int) -> bool:
        """Whether it has been over for so long that the catalog need not hold it."""
        over_ms = self.revision if self.deleted else self.archived_ms
        return not self.is_live and now_ms >= over_ms + LISTED_AFTER_ARCHIVING_MS

    @property
    def active_slots(self) -> list[int]:
        """The position of each of the definition's arms."""
        positions = {arm: slot for slot, arm in enumerate(self.slots)}
        return [positions[arm] for arm in self.definition.arms]

    @property
    def shown(self) -> "Entry":
        """The experiment with the counts that people see: during a recount, the old ones."""
        if not (old := self.outgoing):
            return self
        keys = {
            key: getattr(old.definition, key) for key in (*_COUNTING_KEYS, "remember", "better")
        }
        return replace(
            self,
            definition=replace(self.definition, **keys),
            number=old.number,
            since=old.since,
            remembered=old.remembered,
            outgoing=None,
            format_1=old.format_1,
        )

    @property
    def read_by(self) -> object:
        """All that ingest must know of it. A pause or new weights leave this as it is."""
        exact_times = self.definition.policy == "etc"
        return (
            self.number,
            self.shown.number,
            self.since,
            self.slots,
            self.remembered,
            self.is_live,
            exact_times,
        )


def counting_changes(old: Experiment, new: Experiment) -> list[str]:
    """The keys whose change would make stored counts wrong."""
    before, after = _counting(old), _counting(new)
    return [key for key in _COUNTING_KEYS if before[key] != after[key]]


def _counting(experiment: Experiment) -> dict[str, Any]:
    """Less the differences of spelling."""
    return {
        "reward": experiment.reward,
        "window": experiment.window_ms,
        "clock_skew": experiment.clock_skew_ms,
        "goal": folded(experiment.goal or ""),
        "refunds": folded(experiment.refunds),
        "cap": experiment.cap,
        "starts": experiment.starts_ms,
        "segments": {
            attribute: [*map(folded, values)]
            for attribute, values in zip(*experiment.segmentation, strict=True)
        },
        "metrics": {
            name: (
                (folded(each.goal), folded(each.refunds or ""), each.reward, each.cap),
                milliseconds(each.window or experiment.window),
            )
            for name, each in experiment.metrics.items()
        },
    }
