"""Commands that change running experiments. Each is one change to the catalog in Redis."""

import time
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from banditd.clock import now_ms
from banditd.commands.recovery import recover
from banditd.errors import UserError
from banditd.experiments.catalog import Catalog, applying, refuse_unchangeable, resuming
from banditd.experiments.entry import Entry
from banditd.experiments.inputs import Inputs
from banditd.kafka.cluster import Cluster
from banditd.store.allocations import read_allocations
from banditd.store.catalog import change_catalog, remove_counts
from banditd.store.connection import Store
from banditd.store.notices import clear_experiment_notices, clear_notices, clear_notices_of
from banditd.store.origins import drop_unused_origins
from banditd.terminal import plain
from banditd_schemas.allocation import Allocation
from banditd_schemas.config import Config
from banditd_schemas.names import folded

_PATIENCE_S = 5


def apply(config: Config, *, dry_run: bool) -> None:
    store = Store(config)
    catalog, inputs = recover(config, store, dry_run=dry_run), Inputs.of(config)
    changed = applying(catalog, config.experiments)
    catalog.updated(changed, 0)  # a dry run must refuse what a real one would
    old = catalog.inputs
    new_inputs = inputs if old and old.digest != inputs.digest else None
    if old and new_inputs:
        if old.topics != inputs.topics:
            Cluster(config).partitions(config.kafka.topic_list)  # or every replica would wait
        print(*map(plain, _inputs_difference(old, inputs)), sep="\n")
    for entry in changed:
        print(*map(plain, _difference(catalog.entries.get(entry.name), entry)), sep="\n")
    for entry in catalog.live:
        if entry.name not in config.experiments:
            print(f"  {entry.name} is not in the file, and is left as it is")
    if not (changed or new_inputs):
        print("nothing to change")
    elif dry_run:
        print("dry run: nothing was changed")
    else:
        catalog = change_catalog(
            store, catalog, lambda now: applying(now, config.experiments), lambda _: new_inputs
        )
        _await_allocations(store, [catalog.entries[entry.name] for entry in changed])
    if not dry_run:
        clear_notices(store, ["inputs"])
        clear_notices_of(store, "refused", but=catalog.entries.keys() - config.experiments.keys())


def pause(config: Config, name: str) -> None:
    _change(config, name, lambda entry: replace(entry, paused=True))


def resume(config: Config, name: str) -> None:
    _change(config, name, lambda entry: resuming(entry, now_ms()))


def conclude(config: Config, name: str, arm: str) -> None:
    def concluded(entry: Entry) -> Entry:
        arms = {folded(each): each for each in entry.definition.arms}
        if folded(arm) not in arms:
            raise UserError(f"{name!r} has no arm {arm!r}; it has {list(arms.values())}")
        return replace(entry, winner=arms[folded(arm)])

    _change(config, name, concluded)


def delete(config: Config, name: str, confirm: Callable[[], bool]) -> None:
    store = Store(config)
    catalog = recover(config, store)
    catalog.find(name)
    if not confirm():
        raise UserError(f"{name!r} was not deleted: type its name to confirm, or give --yes")
    catalog = change_catalog(store, catalog, lambda now: [replace(now.find(name), deleted=True)])
    entry = catalog.entries[name]
    remove_counts(store, [entry, entry.shown])
    drop_unused_origins(store, catalog, store.shard_of(entry))
    store.one("UNLINK", store.allocation_key(name))
    clear_experiment_notices(store, name)
    print(f"{name} is deleted")


def _change(config: Config, name: str, edit: Callable[[Entry], Entry]) -> None:
    def edited(catalog: Catalog) -> list[Entry]:
        refuse_unchangeable(catalog.find(name))
        return [edit(catalog.find(name))]

    store = Store(config)
    entry = change_catalog(store, recover(config, store), edited).find(name)
    print(f"{name} is {entry.state}" + (f" on {entry.winner}" if entry.winner else ""))
    _await_allocations(store, [entry])


def _difference(old: Entry | None, new: Entry) -> Iterator[str]:
    if old is None or old.deleted:
        yield f"+ {new.name}: {new.definition.policy}, arms {', '.join(new.definition.arms)}"
        return
    yield f"~ {new.name}" + ("" if old.state == "running" else f" (stays {old.state})")
    before, after = map(msgspec.structs.asdict, (old.definition, new.definition))
    old_arms, new_arms = before.pop("arms"), after.pop("arms")
    yield from (f"    + arm {arm}" for arm in new_arms if arm not in old_arms)
    yield from (
        f"    - arm {arm} (retired; its counts stay)" for arm in old_arms if arm not in new_arms
    )
    if set(old_arms) == set(new_arms) and old_arms != new_arms:
        yield "    arms are reordered"
    yield from (
        f"    {key}: {before[key]} -> {after[key]}" for key in after if before[key] != after[key]
    )


def _inputs_difference(old: Inputs, new: Inputs) -> Iterator[str]:
    if old.topics != new.topics:
        yield f"~ kafka.topics: {', '.join(old.topics)} -> {', '.join(new.topics)}"
    for key in old.mapping | new.mapping:
        before, after = (each.mapping.get(key, "the default") for each in (old, new))
        if before != after:
            yield f"~ events.{key}: {before} -> {after}"


def _await_allocations(store: Store, entries: list[Entry]) -> None:
    deadline_s = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline_s:
        documents = read_allocations(store, [entry.name for entry in entries])
        revisions = {
            n: msgspec.json.decode(d, type=Allocation).revision for n, d in documents.items()
        }
        if all(revisions.get(entry.name, 0) >= entry.revision for entry in entries):
            print("published")
            return
        time.sleep(0.1)
    print("stored, but not yet published: edges will see it once a daemon runs")
