"""Keeps the catalog in Redis. Each shard's copy fences out batches read under another."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from banditd.clock import now_ms
from banditd.errors import UserError
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.store import format1, scripts
from banditd.store.checkpoints import read_checkpoints
from banditd.store.connection import FORMAT, Command, Store, script


def read_catalog(store: Store, known: Catalog) -> Catalog:
    """The newest of `known` and the stored copies. Writes nothing."""
    return _newest(store, known, _revisions(store))


def sync_catalog(store: Store, known: Catalog) -> Catalog:
    """The newest catalog, once every shard has it. This is also how an emptied shard regains it."""
    revisions = _revisions(store)
    catalog = _newest(store, known, revisions)
    behind = [shard for shard in store.shards if revisions[shard] < catalog.revision]
    for shard in behind:
        format1.keep_units(store, shard)
    store.run([_save(store, shard, catalog, catalog.revision) for shard in behind])
    return catalog


def change_catalog(
    store: Store, known: Catalog, change: Callable[[Catalog], list[Entry]]
) -> Catalog:
    """Stores the entries that `change` returns, asking again if another writer comes between."""
    while True:
        known = sync_catalog(store, known)
        changed = change(known)
        if not changed and known.revision:
            return known
        catalog = known.updated(_from_now_on(store, changed), now_ms())
        if store.one(*_save(store, 0, catalog, known.revision)):
            return sync_catalog(store, catalog)


def _from_now_on(store: Store, entries: list[Entry]) -> list[Entry]:
    """A new experiment counts from the offsets that have been reached, unless it has `starts`."""
    shards, begun = read_checkpoints(store), []
    for entry in entries:
        if not (entry.number or entry.outgoing or entry.definition.starts):
            reached = shards[store.shard_of(entry)].items()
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
    return msgspec.json.decode(stored, type=Catalog)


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
