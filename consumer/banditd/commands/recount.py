"""`banditd recount`. The daemon does the work, so the command may be stopped at any time."""

import time

from banditd.commands.recovery import read_mirror, recover
from banditd.errors import UserError
from banditd.experiments.catalog import Catalog, recounting, refuse_archived
from banditd.ingest.losses import losses
from banditd.kafka.cluster import Cluster
from banditd.store.catalog import change_catalog, read_catalog, with_lapsed
from banditd.store.checkpoints import read_checkpoints
from banditd.store.connection import Store
from banditd.store.ledger import keys_of
from banditd.store.notices import clear_experiment_notices, read_notice
from banditd.store.origins import drop_unused_origins
from banditd.store.progress import read_progress
from banditd.store.receipts import current_receipts, read_receipts
from banditd_schemas.config import Config

_REPORT_EVERY_S = 2
_PATIENCE_S = 30  # without any progress


def recount(config: Config, name: str, *, wait: bool, partial: bool = False) -> None:
    store = Store(config)
    catalog = recover(config, store)
    before = with_lapsed(store, catalog, [name]).find(name)
    refuse_archived(before)
    if name not in config.experiments:
        raise UserError(f"the file has no experiment {name!r} to take the definition from")
    new = config.experiments[name]
    if not partial:
        _refuse_loss(config, store, catalog, name)
    clear_experiment_notices(store, name)
    catalog = change_catalog(store, Catalog(), lambda now: [recounting(now.find(name), new)])
    if before.number != catalog.find(name).shown.number:  # an unfinished recount is given up
        store.one("UNLINK", *keys_of(store, before))
    drop_unused_origins(store, catalog, store.shard_of(before))
    print(f"{name} is being counted again; its old counts stay until the new ones have caught up")
    if wait and _await_swap(store, catalog, name):
        print(f"{name} is recounted")
        if notice := read_notice(store, f"history {name}"):
            print(f"notice: {notice}")
    else:
        print("a daemon will finish it; `banditd status` shows how far it has come")


def _refuse_loss(config: Config, store: Store, catalog: Catalog, name: str) -> None:
    entry = catalog.find(name).shown
    cluster = Cluster(catalog.inputs.with_topics(config) if catalog.inputs else config)
    cluster.prepare()
    receipt = current_receipts([entry], read_receipts(store))[name]
    rebuilding = receipt.in_doubt or (
        not read_checkpoints(store)[store.shard_of(entry)]
        and name in read_mirror(config, cluster).allocations
    )
    starts_ms = max(entry.definition.starts_ms or 0, config.experiments[name].starts_ms or 0)
    cause = next(losses(store, cluster, entry, starts_ms, rebuilding=rebuilding), None)
    if not cause and receipt.carried:
        topics = ", ".join(cluster.kafka.topic_list)
        cause = f"its counts include saved ones whose records are gone from {topics}"
    if cause:
        raise UserError(
            f"{name} was not recounted: {cause}, so a recount would lose some of its counts."
            " To count only what can still be read, give --partial"
        )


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
