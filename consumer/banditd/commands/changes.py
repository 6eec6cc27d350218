"""What the commands and the HTTP API do to experiments. Each is one change to the catalog."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from banditd.clock import now_ms
from banditd.errors import UserError
from banditd.experiments.catalog import Catalog, applying, refuse_unchangeable, resuming
from banditd.experiments.entry import Entry
from banditd.experiments.inputs import Inputs
from banditd.store.archive import drop_result
from banditd.store.catalog import change_catalog, remove_counts
from banditd.store.checkpoints import Checkpoints
from banditd.store.connection import Store
from banditd.store.notices import clear_experiment_notices
from banditd.store.origins import drop_unused_origins
from banditd_schemas.experiment import Experiment
from banditd_schemas.names import folded


class NoSuchArm(UserError):
    pass


class Changes(NamedTuple):
    """Each method returns the new catalog."""

    store: Store
    known: Catalog
    # May refuse by raising. It sees the very catalog that is replaced, so nothing comes between.
    precondition: Callable[[Catalog], None] = lambda _: None

    def define(
        self,
        definitions: dict[str, Experiment],
        inputs: Inputs | None = None,
        topic_ends: Checkpoints | None = None,
    ) -> Catalog:
        def defined(catalog: Catalog) -> list[Entry]:
            self.precondition(catalog)
            return applying(catalog, definitions)

        return change_catalog(
            self.store,
            self.known,
            defined,
            lambda _: inputs,
            names=definitions,
            topic_ends=topic_ends,
        )

    def pause(self, name: str) -> Catalog:
        return self._edit(name, lambda entry: replace(entry, paused=True))

    def resume(self, name: str) -> Catalog:
        return self._edit(name, lambda entry: resuming(entry, now_ms()))

    def conclude(self, name: str, arm: str) -> Catalog:
        def concluded(entry: Entry) -> Entry:
            arms = {folded(each): each for each in entry.definition.arms}
            if folded(arm) not in arms:
                raise NoSuchArm(f"{name!r} has no arm {arm!r}; it has {list(arms.values())}")
            return replace(entry, winner=arms[folded(arm)])

        return self._edit(name, concluded)

    def delete(self, name: str) -> Catalog:
        def deleted(catalog: Catalog) -> list[Entry]:
            self.precondition(catalog)
            return [replace(catalog.find(name), deleted=True)]

        store = self.store
        catalog = change_catalog(store, self.known, deleted, names=[name])
        entry = catalog.entries[name]
        if entry.deleted:  # or another writer has made it anew, and all this is the new one's
            remove_counts(store, [entry, entry.shown])
            drop_unused_origins(store, catalog, store.shard_of(entry))
            drop_result(store, name)
            store.one("UNLINK", store.allocation_key(name))
            clear_experiment_notices(store, name)
        return catalog

    def _edit(self, name: str, edit: Callable[[Entry], Entry]) -> Catalog:
        def edited(catalog: Catalog) -> list[Entry]:
            self.precondition(catalog)
            refuse_unchangeable(old := catalog.find(name))
            return [] if (new := edit(old)) == old else [new]

        return change_catalog(self.store, self.known, edited, names=[name])
