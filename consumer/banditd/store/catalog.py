"""Keeps the catalog in Redis. Each shard's copy fences out batches read under another."""

from collections.abc import Callable, Collection

import msgspec
from msgspec.structs import replace

from banditd.clock import now_ms
from banditd.counting.rows import goal_hash
from banditd.counting.tally import goal_counters
from banditd.errors import UserError
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.experiments.inputs import Inputs
from banditd.experiments.merging import merged
from banditd.experiments.stored import decode_catalog
from banditd.store import format1, scripts
from banditd.store.archive import read_lapsed, write_lapsed
from banditd.store.checkpoints import Checkpoints, read_checkpoints
from banditd.store.connection import FORMAT, Command, Store, script
from banditd.store.ledger import keys_of
from banditd.store.shared_clock import follow_redis_clock


def read_catalog(store: Store, known: Catalog) -> Catalog:
    """The newest of `known` and the stored copies. Writes nothing."""
    return _newest(store, known, _revisions(store))


def sync_catalog(store: Store, known: Catalog) -> Catalog:
    """The newest catalog, once every shard has it. This is also how an emptied shard regains it."""
    revisions = _revisions(store)
    catalog = _newest(store, known, revisions)
    if catalog is not known:
        # Redis may have gone back in time, and been changed before we could mend it.
        mended = merged(catalog, known.entries.values(), known.inputs)
        if mended is not catalog:
            return sync_catalog(store, mended if _replace(store, catalog, mended) else known)
    behind = [shard for shard in store.shards if revisions[shard] < catalog.revision]
    for shard in behind:
        format1.keep_units(store, shard)
    store.run([_save(store, shard, catalog, catalog.revision) for shard in behind])
    return catalog


def change_catalog(
    store: Store,
    known: Catalog,
    change: Callable[[Catalog], list[Entry]],
    change_inputs: Callable[[Catalog], Inputs | None] = lambda _: None,
    *,
    names: Collection[str] = (),
    topic_ends: Checkpoints | None = None,
) -> Catalog:
    """Stores the entries that `change` returns, asking again if another writer comes between.

    `change` also sees any of the `names` that have lapsed. A new experiment counts no record from
    before `topic_ends`.
    """
    follow_redis_clock(store)
    while True:
        known = sync_catalog(store, known)
        changed, inputs = change(with_lapsed(store, known, names)), change_inputs(known)
        if not (changed or inputs) and known.revision:
            return known
        catalog = known.updated(_from_now_on(store, changed, topic_ends or {}), now_ms(), inputs)
        if _replace(store, known, catalog):
            return sync_catalog(store, catalog)


def with_lapsed(store: Store, catalog: Catalog, names: Collection[str]) -> Catalog:
    """For looking these names up: an experiment that is long over has left the catalog."""
    lapsed = read_lapsed(store, (name for name in names if name not in catalog.entries))
    return replace(catalog, entries=catalog.entries | lapsed) if lapsed else catalog


def remove_lapsed(store: Store, known: Catalog, entries: list[Entry]) -> None:
    """But for those that have changed since; or none, if another writer comes between."""
    known = sync_catalog(store, known)
    entries = [entry for entry in entries if known.entries.get(entry.name) == entry]
    write_lapsed(store, entries)
    _replace(store, known, known.without(entries, now_ms()))


def restore_entries(store: Store, entries: list[Entry]) -> Catalog:
    """Stores those that are newer than Redis's, as they are."""
    while True:
        stored = sync_catalog(store, Catalog())
        catalog = merged(stored, entries)
        if catalog is stored:
            return stored
        if _replace(store, stored, catalog):
            kept = {entry.number for entry in catalog.counted}
            remove_counts(store, [entry for entry in stored.counted if entry.number not in kept])
            return sync_catalog(store, catalog)


def remove_counts(store: Store, entries: list[Entry]) -> None:
    keys = [key for entry in entries for key in keys_of(store, entry)]
    keys += [format1.ledger_key(store, entry) for entry in entries if entry.format_1]
    removals: list[Command] = [("UNLINK", key) for key in keys]
    for entry in entries:
        state, goals = store.key(store.shard_of(entry), "state"), _goals(entry)
        counters = (name for goal in goals for name in goal_counters(entry.number, goal))
        removals.append(("HDEL", state, *counters))
    store.run(removals)


def _goals(entry: Entry) -> set[int]:
    names = (name for each in entry.definition.every_metric for name in (each.goal, each.refunds))
    return {0, *map(goal_hash, names)}


def _replace(store: Store, old: Catalog, new: Catalog) -> bool:
    return bool(store.one(*_save(store, 0, new, old.revision)))


def _from_now_on(store: Store, entries: list[Entry], ends: Checkpoints) -> list[Entry]:
    """A new experiment counts from the offsets that have been reached, unless it has `starts`."""
    shards, begun = read_checkpoints(store), []
    for entry in entries:
        if not (entry.number or entry.outgoing or entry.definition.starts):
            own = shards[store.shard_of(entry)]
            reached = ((p, max(own.get(p, end), end)) for p, end in (own | ends).items())
            entry = replace(
                entry, since={p: (c.offset, c.topic_id) for p, c in reached if c.offset}
            )
        begun.append(entry)
    return begun


def _revisions(store: Store) -> list[int]:
    fields = ("revision", "format", "shards")
    replies = store.run([("HMGET", store.key(s, "state"), *fields) for s in store.shards])
    for _, version, shards in replies:
        if version and int(version) > FORMAT:
            raise UserError(
                f"Redis holds data in format {int(version)}, and this banditd reads up to {FORMAT}:"
                " upgrade banditd"
            )
        if shards and int(shards) != len(store.shards):
            raise UserError(f"redis.shards: must be {int(shards)}, as the stored data was made so")
    return [int(revision or 0) for revision, _, _ in replies]


def _newest(store: Store, known: Catalog, revisions: list[int]) -> Catalog:
    if max(revisions) <= known.revision:
        return known
    state = store.key(revisions.index(max(revisions)), "state")
    stored, version = store.one("HMGET", state, "catalog", "format")
    if not stored:
        return known
    if int(version) == 1:
        return format1.upgrade_catalog(stored)
    return decode_catalog(stored)


def _save(store: Store, shard: int, catalog: Catalog, replaces: int) -> Command:
    arguments = (
        replaces,
        catalog.revision,
        catalog.counting_revision,
        msgspec.json.encode(catalog),
        FORMAT,
        len(store.shards),
    )
    return script(scripts.SAVE_CATALOG, [store.key(shard, "state")], *arguments)
