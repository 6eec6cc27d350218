"""The experiments that every replica counts by, and the changes that may be made to them."""

from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from banditd.errors import UserError
from banditd.experiments.entry import Entry, counting_changes
from banditd.experiments.inputs import REMEMBERED_DIGESTS, Inputs, digest
from banditd_schemas.experiment import Experiment
from banditd_schemas.limits import MAX_ARMS, MAX_EXPERIMENTS
from banditd_schemas.names import folded

# A new `remember` holds from this long after it is applied: no event dated then is counted yet.
_NOTICE_MS = 60_000


class Catalog(Struct, frozen=True, dict=True):
    revision: int = 0
    entries: dict[str, Entry] = {}
    counting_revision: int = 0  # the last that changed how events are read; it fences ingest
    inputs: Inputs | None = None  # None until a replica has started
    unread: dict[str, Any] = {}  # what a newer release stored; see `experiments.stored`
    lapsed_number: int = 0  # the highest of any entry that has left

    @cached_property
    def live(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.is_live]

    @cached_property
    def archived(self) -> list[Entry]:
        return [e for e in self.entries.values() if e.archived_ms and not e.deleted]

    @cached_property
    def shown(self) -> list[Entry]:
        return [entry.shown for entry in self.live]

    @cached_property
    def counted(self) -> list[Entry]:
        """An experiment that is being recounted is here twice."""
        return self.shown + [entry for entry in self.live if entry.outgoing]

    @cached_property
    def last_number(self) -> int:
        return max([self.lapsed_number, *(entry.number for entry in self.entries.values())])

    def find(self, name: str) -> Entry:
        entry = self.entries.get(name)
        if entry is None or entry.deleted:
            known = [entry.name for entry in self.live]
            raise UserError(f"there is no experiment {name!r}; there are {known[:20]}")
        return entry

    def updated(self, changed: list[Entry], now_ms: int, inputs: Inputs | None = None) -> "Catalog":
        """Revisions are times, so that they go on rising after Redis is emptied."""
        revision, number = max(self.revision + 1, now_ms), self.last_number
        entries, counting_revision = dict(self.entries), self.counting_revision or revision
        for entry in changed:
            old = entries.get(entry.name)
            if not entry.number:
                number += 1
                entry = replace(entry, number=number)
            elif old and old.definition.remember_ms != entry.definition.remember_ms:
                earlier = now_ms + _NOTICE_MS, old.definition.remember_ms
                entry = replace(entry, remembered=(*old.remembered, earlier))
            if not old or old.read_by != entry.read_by:
                counting_revision = revision
            entries[entry.name] = replace(
                entry, revision=revision, applied_ms=entry.applied_ms or now_ms
            )
        if inputs:
            inputs, counting_revision = inputs.after(self.inputs, revision), revision
        catalog = replace(
            self,
            revision=revision,
            entries=entries,
            counting_revision=counting_revision,
            inputs=inputs or self.inputs,
        )
        names = [folded(entry.name) for entry in catalog.live]
        if len(names) > MAX_EXPERIMENTS:
            raise UserError(f"there would be more than {MAX_EXPERIMENTS} experiments")
        if len(set(names)) < len(names):
            twin = next(entry.name for entry in changed if names.count(folded(entry.name)) > 1)
            raise UserError(f"experiments.{twin}: differs from another only by case or spaces")
        return catalog

    def without(self, lapsed: list[Entry], now_ms: int) -> "Catalog":
        names = {entry.name for entry in lapsed}
        return replace(
            self,
            revision=max(self.revision + 1, now_ms),
            entries={name: entry for name, entry in self.entries.items() if name not in names},
            lapsed_number=self.last_number,
        )


def applying(catalog: Catalog, definitions: dict[str, Experiment]) -> list[Entry]:
    """The entries that these definitions add or change. Nothing is ever removed."""
    entries = (_applied(catalog.entries.get(name), name, new) for name, new in definitions.items())
    return [entry for entry in entries if entry != catalog.entries.get(entry.name)]


def applying_each(
    catalog: Catalog, definitions: dict[str, Experiment]
) -> tuple[list[Entry], dict[str, str]]:
    """The entries of those that can be applied, and by name why each of the others cannot."""
    try:
        changed = applying(catalog, definitions)
        catalog.updated(changed, 0)
    except UserError as error:
        if len(definitions) == 1:
            return [], dict.fromkeys(definitions, str(error))
        items, half = list(definitions.items()), len(definitions) // 2
        first, refused = applying_each(catalog, dict(items[:half]))
        second, also_refused = applying_each(catalog.updated(first, 0), dict(items[half:]))
        return first + second, refused | also_refused
    return changed, {}


def unseen(catalog: Catalog, definitions: dict[str, Experiment]) -> dict[str, Experiment]:
    """The definitions that a starting daemon applies. An old file must not undo later changes."""
    return {
        name: definition
        for name, definition in definitions.items()
        if (entry := catalog.entries.get(name)) is None
        or not (entry.deleted or digest(definition) in entry.applied)
    }


def recounting(old: Entry, new: Experiment) -> Entry:
    """The entry that counts again by `new`, while the old counts go on beside it."""
    refuse_archived(old)
    return replace(
        _redefined(old, new),
        number=0,
        since={} if new.starts else old.since,
        remembered=(),
        outgoing=old.shown,
        format_1=None,
        paused=old.unread.get("paused", old.paused),
        unread={},
    )


def resuming(entry: Entry, now_ms: int) -> Entry:
    if entry.ends_ms and entry.ends_ms <= now_ms:
        raise UserError(f"experiments.{entry.name}.ends: has passed; make it later, then resume")
    return replace(entry, paused=False, winner=None)


def rewound(entry: Entry, offsets: dict[str, int]) -> Entry:
    """For partitions that go on from these offsets: records written there anew must count."""
    since = {p: (min(at, offsets.get(p, at)), topic) for p, (at, topic) in entry.since.items()}
    return replace(entry, since=since, outgoing=entry.outgoing and rewound(entry.outgoing, offsets))


def refuse_archived(entry: Entry) -> None:
    if entry.archived_ms:
        raise UserError(
            f"experiments.{entry.name}: it has ended and is archived, so it cannot change; use"
            " another name, or delete it first"
        )


def refuse_unchangeable(entry: Entry) -> None:
    refuse_archived(entry)
    if entry.unread:
        raise UserError(
            f"experiments.{entry.name}: a newer release defined it, so change it with that release;"
            f" or `banditd recount {entry.name}` replaces the definition with this file's"
        )


def _applied(old: Entry | None, name: str, new: Experiment) -> Entry:
    if old is None or old.deleted:
        return Entry(name, new, new.arms, (digest(new),))
    if new == old.definition:
        return old
    refuse_unchangeable(old)
    for key in counting_changes(old.definition, new):
        raise UserError(
            f"experiments.{name}.{key}: cannot change, as the stored counts were made under the"
            f" old value; `banditd recount {name}` counts again under the new one"
        )
    return _redefined(old, new)


def _redefined(old: Entry, new: Experiment) -> Entry:
    spelled, key = {folded(arm): arm for arm in (*old.slots, *new.arms)}, f"experiments.{old.name}"
    if len(spelled) > MAX_ARMS:
        raise UserError(f"{key}.arms: more than {MAX_ARMS}, retired ones included")
    winner = spelled[folded(old.winner)] if old.winner else None
    if winner and winner not in new.arms:
        raise UserError(f"{key}.arms: cannot retire {winner!r}, which has all traffic")
    return replace(
        old,
        definition=new,
        slots=tuple(spelled.values()),
        applied=(*old.applied, digest(new))[-REMEMBERED_DIGESTS:],
        winner=winner,
        exploration=None,
    )
