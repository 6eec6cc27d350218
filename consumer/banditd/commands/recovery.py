"""Redis may have been emptied or restored. Before any change, it regains what the topic knows."""

import logging
from typing import NamedTuple

import msgspec

from banditd.clock import now_ms
from banditd.errors import MissingTopic, Unavailable
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.experiments.merging import merged
from banditd.experiments.stored import decode_entry
from banditd.kafka.cluster import Cluster
from banditd.kafka.outbox import ENTRY_HEADER, RESULT_HEADER
from banditd.kafka.scan import scan
from banditd.report.wording import quantity
from banditd.store.allocations import swap_allocations
from banditd.store.archive import read_lapsed, read_results, write_lapsed, write_results
from banditd.store.catalog import read_catalog, restore_entries
from banditd.store.connection import Store
from banditd.store.shared_clock import follow_redis_clock
from banditd_schemas.allocation import Allocation
from banditd_schemas.config import Config

log = logging.getLogger(__name__)


class Mirror(NamedTuple):
    """The last that the allocations topic has of each experiment."""

    entries: list[Entry]
    allocations: dict[str, Allocation]
    results: dict[str, bytes]


def recover(config: Config, store: Store, *, dry_run: bool = False) -> Catalog:
    """The catalog that a command may change."""
    follow_redis_clock(store)  # revisions are times
    stored = read_catalog(store, Catalog())
    if stored.revision and is_tended(store):
        return stored
    mirror = read_mirror(config, Cluster(config))
    return merged(stored, mirror.entries) if dry_run else restore(store, mirror)


def is_tended(store: Store) -> bool:
    """A running replica has read the topic, and gives Redis back whatever it has lost since."""
    return bool(store.one("GET", store.key(0, "lease")))


def restore(store: Store, mirror: Mirror) -> Catalog:
    stored, now = read_catalog(store, Catalog()), now_ms()
    lapsed = {
        e.name: e for e in mirror.entries if e.has_lapsed(now) and e.name not in stored.entries
    }
    _restore_archive(store, mirror, lapsed)
    entries = [entry for entry in mirror.entries if entry.name not in lapsed]
    if merged(stored, entries) is stored:
        return stored
    if stored.revision:
        log.warning("Redis is older than the allocations topic: taking the newer decisions from it")
    else:
        log.warning(
            "Redis is empty, but %s ran before: rebuilding the counts from Kafka."
            " The last allocations stand until that is done.",
            quantity(len(entries), "experiments"),
        )
    return restore_entries(store, entries)


def _restore_archive(store: Store, mirror: Mirror, lapsed: dict[str, Entry]) -> None:
    kept = read_results(store, mirror.results)
    write_results(store, {name: each for name, each in mirror.results.items() if name not in kept})
    lost = lapsed.keys() - read_lapsed(store, lapsed).keys()
    allocations = {name: mirror.allocations[name] for name in lost & mirror.allocations.keys()}
    swap_allocations(store, {}, {name: msgspec.json.encode(a) for name, a in allocations.items()})
    write_lapsed(store, [lapsed[name] for name in lost])


def read_mirror(config: Config, cluster: Cluster) -> Mirror:
    try:
        latest = {m.key(): m for m in scan(cluster, [config.allocations_topic])}
    except MissingTopic:
        return Mirror([], {}, {})
    except Unavailable as error:
        raise Unavailable(
            f"{error}; nothing was changed, as {config.allocations_topic} may hold decisions that"
            " Redis has lost"
        ) from None
    entries, allocations, results = mirror = Mirror([], {}, {})
    for record in latest.values():
        try:
            headers = dict(record.headers() or {})
            entry = decode_entry(headers.get(ENTRY_HEADER) or "")
            entries.append(entry)
            if isinstance(result := headers.get(RESULT_HEADER), bytes):
                results[entry.name] = result
            if not entry.deleted:
                allocations[entry.name] = msgspec.json.decode(record.value() or "", type=Allocation)
        except msgspec.DecodeError:
            continue  # not ours
    return mirror
