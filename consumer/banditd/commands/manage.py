"""The commands that change running experiments, and what they print."""

import time
from collections.abc import Callable

import msgspec

from banditd.commands.changes import Changes
from banditd.commands.difference import Outcome, difference, lines_of
from banditd.commands.recovery import recover
from banditd.errors import UserError
from banditd.experiments.catalog import Catalog, applying
from banditd.experiments.entry import Entry
from banditd.experiments.inputs import Inputs
from banditd.kafka.cluster import Cluster
from banditd.store.allocations import read_allocations
from banditd.store.catalog import with_lapsed
from banditd.store.connection import Store
from banditd.store.notices import clear_notices, clear_notices_of
from banditd.terminal import plain
from banditd_schemas.allocation import Allocation
from banditd_schemas.config import Config

_PATIENCE_S = 5
_OUTCOMES: dict[Outcome, str] = {
    "unchanged": "nothing to change",
    "dry_run": "dry run: nothing was changed",
    "stored": "stored, but not yet published: edges will see it once a daemon runs",
    "published": "published",
}


def apply(config: Config, *, dry_run: bool, as_json: bool = False) -> None:
    store = Store(config)
    catalog = recover(config, store, dry_run=dry_run)
    before = with_lapsed(store, catalog, config.experiments)
    changed = applying(before, config.experiments)
    catalog.updated(changed, 0)  # a dry run must refuse what a real one would
    inputs = _new_inputs(config, catalog)
    found = difference(before, changed, inputs, config.experiments)
    if not as_json:
        for line in lines_of(found):
            print(plain(line))
    outcome: Outcome
    if not (changed or inputs):
        outcome = "unchanged"
    elif dry_run:
        outcome = "dry_run"
    else:
        catalog = Changes(store, catalog).define(config.experiments, inputs)
        outcome = _await_allocations(store, [catalog.entries[entry.name] for entry in changed])
    if not dry_run:
        clear_notices(store, ["inputs"])
        clear_notices_of(store, "refused", but=catalog.entries.keys() - config.experiments.keys())
    if as_json:
        document = {"outcome": outcome} | msgspec.structs.asdict(found)
        print(msgspec.json.format(msgspec.json.encode(document)).decode())
    else:
        print(_OUTCOMES[outcome])


def pause(config: Config, name: str) -> None:
    _change(config, name, lambda changes: changes.pause(name))


def resume(config: Config, name: str) -> None:
    _change(config, name, lambda changes: changes.resume(name))


def conclude(config: Config, name: str, arm: str) -> None:
    _change(config, name, lambda changes: changes.conclude(name, arm))


def delete(config: Config, name: str, confirm: Callable[[], bool]) -> None:
    store = Store(config)
    catalog = recover(config, store)
    with_lapsed(store, catalog, [name]).find(name)
    if not confirm():
        raise UserError(f"{name!r} was not deleted: type its name to confirm, or give --yes")
    Changes(store, catalog).delete(name)
    print(f"{name} is deleted")


def _change(config: Config, name: str, change: Callable[[Changes], Catalog]) -> None:
    store = Store(config)
    entry = change(Changes(store, recover(config, store))).find(name)
    print(f"{name} is {entry.state}" + (f" on {entry.winner}" if entry.winner else ""))
    print(_OUTCOMES[_await_allocations(store, [entry])])


def _new_inputs(config: Config, catalog: Catalog) -> Inputs | None:
    old, new = catalog.inputs, Inputs.of(config)
    if not old or old.digest == new.digest:
        return None
    if old.topics != new.topics:
        Cluster(config).partitions(config.kafka.topic_list)  # or every replica would wait
    return new


def _await_allocations(store: Store, entries: list[Entry]) -> Outcome:
    deadline_s = time.monotonic() + _PATIENCE_S
    while time.monotonic() < deadline_s:
        documents = read_allocations(store, [entry.name for entry in entries])
        revisions = {
            n: msgspec.json.decode(d, type=Allocation).revision for n, d in documents.items()
        }
        if all(revisions.get(entry.name, 0) >= entry.revision for entry in entries):
            return "published"
        time.sleep(0.1)
    return "stored"
