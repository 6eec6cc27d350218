"""Redis may have been emptied or restored. Before any change, it regains what the topic knows."""

import logging

import msgspec

from banditd.errors import MissingTopic, Unavailable
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.experiments.merging import merged
from banditd.experiments.stored import decode_entry
from banditd.kafka.cluster import Cluster
from banditd.kafka.outbox import ENTRY_HEADER
from banditd.kafka.scan import scan
from banditd.store.catalog import read_catalog, restore_entries
from banditd.store.connection import Store
from banditd.store.shared_clock import follow_redis_clock
from banditd_schemas.allocation import Allocation
from banditd_schemas.config import Config

log = logging.getLogger(__name__)


def recover(config: Config, store: Store, *, dry_run: bool = False) -> Catalog:
    """The catalog that a command may change."""
    follow_redis_clock(store)  # revisions are times
    stored = read_catalog(store, Catalog())
    if stored.revision and is_tended(store):
        return stored
    entries, _ = read_mirror(config, Cluster(config))
    return merged(stored, entries) if dry_run else restore(store, entries)


def is_tended(store: Store) -> bool:
    """A running replica has read the topic, and gives Redis back whatever it has lost since."""
    return bool(store.one("GET", store.key(0, "lease")))


def restore(store: Store, entries: list[Entry]) -> Catalog:
    stored = read_catalog(store, Catalog())
    if merged(stored, entries) is stored:
        return stored
    if stored.revision:
        log.warning("Redis is older than the allocations topic: taking the newer decisions from it")
    else:
        log.warning(
            "Redis is empty, but %d experiments ran before: rebuilding their counts from Kafka."
            " Their last allocations stand until that is done.",
            len(entries),
        )
    return restore_entries(store, entries)


def read_mirror(config: Config, cluster: Cluster) -> tuple[list[Entry], dict[str, Allocation]]:
    """The last entry and allocation of each experiment on the allocations topic."""
    try:
        latest = {m.key(): m for m in scan(cluster, [config.allocations_topic])}
    except MissingTopic:
        return [], {}
    except Unavailable as error:
        raise Unavailable(
            f"{error}; nothing was changed, as {config.allocations_topic} may hold decisions that"
            " Redis has lost"
        ) from None
    entries, allocations = [], {}
    for message in latest.values():
        try:
            entry = decode_entry(dict(message.headers() or {}).get(ENTRY_HEADER) or "")
            entries.append(entry)
            if not entry.deleted:
                allocations[entry.name] = msgspec.json.decode(
                    message.value() or "", type=Allocation
                )
        except msgspec.DecodeError:
            continue  # not ours
    return entries, allocations
