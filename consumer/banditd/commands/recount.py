"""`banditd recount`. The daemon does the work, so the command may be stopped at any time."""

import time

from banditd.commands.recovery import recover
from banditd.errors import UserError
from banditd.experiments.catalog import Catalog, recounting
from banditd.store.catalog import change_catalog, read_catalog
from banditd.store.connection import Store
from banditd.store.ledger import ledger_key
from banditd.store.notices import clear_experiment_notices, read_notice
from banditd.store.progress import read_progress
from banditd_schemas.config import Config

_REPORT_EVERY_S = 2
_PATIENCE_S = 30  # without any progress


def recount(config: Config, name: str, *, wait: bool) -> None:
    store = Store(config)
    before = recover(config, store).find(name)
    if name not in config.experiments:
        raise UserError(f"the file has no experiment {name!r} to take the definition from")
    new = config.experiments[name]
    clear_experiment_notices(store, name)
    catalog = change_catalog(store, Catalog(), lambda now: [recounting(now.find(name), new)])
    if before.number != catalog.find(name).shown.number:  # an unfinished recount is given up
        store.one("UNLINK", ledger_key(store, before))
    print(f"{name} is being counted again; its old counts stay until the new ones are level")
    if wait and _await_swap(store, catalog, name):
        print(f"{name} is recounted")
        if notice := read_notice(store, f"history {name}"):
            print(f"notice: {notice}")
    else:
        print("a daemon will finish it; `banditd status` shows how far it has come")


def _await_swap(store: Store, catalog: Catalog, name: str) -> bool:
    said, said_s = None, time.monotonic()
    while (entry := (catalog := read_catalog(store, catalog)).find(name)).outgoing:
        progress, _ = read_progress(store)[store.shard_of(entry)]
        reached, quiet_s = progress.history.get(entry.number), time.monotonic() - said_s
        if reached and reached != said and quiet_s > _REPORT_EVERY_S:
            print(f"{reached[0]:,} of {reached[1]:,} records", flush=True)
            said, said_s = reached, time.monotonic()
        elif quiet_s > _PATIENCE_S:
            return False
        time.sleep(0.1)
    return True
