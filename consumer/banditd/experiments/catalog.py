"""The experiments that every replica counts by, and the changes that may be made to them."""

from collections import Counter

import msgspec
import xxhash
from msgspec import Struct
from msgspec.structs import replace

from banditd.errors import UserError
from banditd_schemas.allocation import State
from banditd_schemas.experiment import Experiment, folded
from banditd_schemas.limits import MAX_ARMS, MAX_EXPERIMENTS, MAX_EXPERIMENTS_PER_GOAL

_FIXED_KEYS = ("reward", "window_ms", "clock_skew_ms", "goal")
_REMEMBERED_DEFINITIONS = 20
_LONGEST_GRACE_MS = 3_600_000


class Exploration(Struct, frozen=True):
    ended_ms: int  # in impression time
    settled_ms: int  # the commit waits until every partition is read this far


class Entry(Struct, frozen=True, omit_defaults=True):
    """An experiment's definition, and what has been decided about it."""

    name: str
    definition: Experiment
    slots: tuple[str, ...]  # every arm that it ever had; stored counts refer to these positions
    applied: tuple[str, ...]  # digests of recent definitions, the current one last
    revision: int = 0
    incarnation: int = 0  # tells it from a deleted experiment of the same name
    paused: bool = False
    deleted: bool = False
    winner: str | None = None
    exploration: Exploration | None = None

    @property
    def state(self) -> State:
        return "concluded" if self.winner else "paused" if self.paused else "running"

    @property
    def active_slots(self) -> list[int]:
        """The position of each of the definition's arms."""
        positions = {arm: slot for slot, arm in enumerate(self.slots)}
        return [positions[arm] for arm in self.definition.arms]

    @property
    def memory_ms(self) -> int:
        """How long a unit is remembered: the window, and time for a slow conversion to arrive."""
        window_ms = self.definition.window_ms
        return window_ms + min(window_ms, _LONGEST_GRACE_MS) + self.definition.clock_skew_ms


class Catalog(Struct, frozen=True):
    revision: int = 0
    entries: dict[str, Entry] = {}
    memories_ms: tuple[int, ...] = ()  # of deleted experiments too, whose units must still expire

    @property
    def live(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if not entry.deleted]

    def find(self, name: str) -> Entry:
        entry = self.entries.get(name)
        if entry is None or entry.deleted:
            known = [entry.name for entry in self.live]
            raise UserError(f"there is no experiment {name!r}; there are {known[:20]}")
        return entry

    def updated(self, changed: list[Entry], now_ms: int) -> "Catalog":
        """Revisions are times, so that they go on rising after Redis is emptied."""
        revision = max(self.revision + 1, now_ms)
        entries = {entry.name: replace(entry, revision=revision) for entry in changed}
        memories_ms = {*self.memories_ms, *(entry.memory_ms for entry in changed)}
        catalog = Catalog(revision, self.entries | entries, tuple(sorted(memories_ms)))
        names = [folded(entry.name) for entry in catalog.live]
        if len(names) > MAX_EXPERIMENTS:
            raise UserError(f"there would be more than {MAX_EXPERIMENTS} experiments")
        goals = Counter(folded(e.definition.goal) for e in catalog.live if e.definition.goal)
        for goal, count in goals.items():
            if count > MAX_EXPERIMENTS_PER_GOAL:
                raise UserError(
                    f"more than {MAX_EXPERIMENTS_PER_GOAL} experiments would have the goal"
                    f" {goal!r}: delete those that are over"
                )
        if len(set(names)) < len(names):
            twin = next(name for name in entries if names.count(folded(name)) > 1)
            raise UserError(f"experiments.{twin}: differs from another only by case or spaces")
        return catalog


def applying(catalog: Catalog, definitions: dict[str, Experiment]) -> list[Entry]:
    """The entries that these definitions add or change. Nothing is ever removed."""
    entries = (_redefine(catalog.entries.get(name), name, new) for name, new in definitions.items())
    return [entry for entry in entries if entry != catalog.entries.get(entry.name)]


def unseen(catalog: Catalog, definitions: dict[str, Experiment]) -> dict[str, Experiment]:
    """The definitions that a starting daemon applies. An old file must not undo later changes."""
    return {
        name: definition
        for name, definition in definitions.items()
        if (entry := catalog.entries.get(name)) is None
        or not (entry.deleted or _digest(definition) in entry.applied)
    }


def _redefine(old: Entry | None, name: str, new: Experiment) -> Entry:
    if old is None or old.deleted:
        incarnation = old.incarnation + 1 if old else 0
        return Entry(name, new, new.arms, (_digest(new),), incarnation=incarnation)
    if new == old.definition:
        return old
    for key in _FIXED_KEYS:
        if getattr(new, key) != getattr(old.definition, key):
            raise UserError(
                f"experiments.{name}.{key.removesuffix('_ms')}: cannot change, as the stored counts"
                " were made under the old value; start an experiment with a new name"
            )
    spelled = {folded(arm): arm for arm in (*old.slots, *new.arms)}
    if len(spelled) > MAX_ARMS:
        raise UserError(f"experiments.{name}.arms: more than {MAX_ARMS}, retired ones included")
    winner = spelled[folded(old.winner)] if old.winner else None
    if winner and winner not in new.arms:
        raise UserError(f"experiments.{name}.arms: cannot retire {winner!r}, which has all traffic")
    return replace(
        old,
        definition=new,
        slots=tuple(spelled.values()),
        applied=(*old.applied, _digest(new))[-_REMEMBERED_DEFINITIONS:],
        winner=winner,
        exploration=None,
    )


def _digest(definition: Experiment) -> str:
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(definition, order="sorted"))
