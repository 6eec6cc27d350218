"""A catalog, divided among the shards."""

from functools import cached_property

from banditd.counting.rows import Rows
from banditd.counting.rules import Rules
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.store.connection import Store


class Shards:
    def __init__(self, store: Store, catalog: Catalog) -> None:
        self.catalog = catalog
        self.entries: list[list[Entry]] = [[] for _ in store.shards]
        for entry in catalog.counted:
            self.entries[store.shard_of(entry)].append(entry)

    @cached_property
    def rules(self) -> list[Rules]:
        return [Rules(entries) for entries in self.entries]

    def share(self, shard: int, rows: Rows) -> Rows:
        """Every shard takes every link, since an experiment that comes later will need them."""
        return self.rules[shard].relevant(rows) if len(self.entries) > 1 else rows
