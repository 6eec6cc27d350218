"""Settles which experiments a starting replica runs."""

import logging
from itertools import count

import msgspec
from msgspec.structs import replace

from banditd.errors import Unavailable
from banditd.experiments.catalog import Catalog, applying, unseen
from banditd.experiments.entry import Entry
from banditd.kafka.cluster import Cluster
from banditd.kafka.outbox import ENTRY_HEADER
from banditd.kafka.scan import scan
from banditd.store.allocations import read_allocations
from banditd.store.catalog import change_catalog, read_catalog
from banditd.store.connection import Store
from banditd_schemas.allocation import Allocation
from banditd_schemas.config import Config

log = logging.getLogger(__name__)


def open_catalog(
    config: Config, store: Store, cluster: Cluster
) -> tuple[Catalog, dict[str, Allocation]]:
    """The catalog with this file applied, and any allocations that Redis has lost."""
    known = read_catalog(store, Catalog())
    allocations: dict[str, Allocation] = {}
    names = [entry.name for entry in known.live]
    if not known.revision or len(read_allocations(store, names)) < len(names):
        known, allocations = recover(config, cluster, known)
    catalog = change_catalog(store, known, lambda c: applying(c, unseen(c, config.experiments)))
    for name, definition in config.experiments.items():
        entry = catalog.entries[name]
        if entry.deleted or entry.definition != definition:
            log.warning(
                "%r was %s after this file was applied, and stays so; `banditd apply` undoes that",
                name,
                "deleted" if entry.deleted else "changed",
            )
    return catalog, allocations


def recover(
    config: Config, cluster: Cluster, known: Catalog
) -> tuple[Catalog, dict[str, Allocation]]:
    """What the allocations topic remembers: the catalog, unless one is known, and allocations."""
    try:
        cluster.partitions([config.allocations_topic])
    except Unavailable:
        return known, {}
    latest = {m.key(): m for m in scan(cluster, [config.allocations_topic])}
    entries, allocations = {}, {}
    for message in latest.values():
        try:
            entry = msgspec.json.decode(
                dict(message.headers() or {}).get(ENTRY_HEADER) or "", type=Entry
            )
            if not entry.deleted:
                allocations[entry.name] = msgspec.json.decode(
                    message.value() or "", type=Allocation
                )
        except msgspec.DecodeError:
            continue  # not ours
        entries[entry.name] = entry
    if known.revision:
        return known, allocations
    if entries:
        log.warning(
            "Redis is empty, but %d experiments ran before: rebuilding their counts from Kafka."
            " Their last allocations stand until that is done.",
            len(entries),
        )
    revision = max((entry.revision for entry in entries.values()), default=0)
    # Those that release 0.1.0 wrote have no numbers.
    numbers = count(Catalog(revision, entries).last_number + 1)
    entries = {n: e if e.number else replace(e, number=next(numbers)) for n, e in entries.items()}
    return Catalog(revision, entries, revision), allocations
