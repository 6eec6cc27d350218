"""Gives the HTTP API its experiments. It changes them just as the commands do."""

import time
from collections.abc import Callable
from threading import Lock

from starlette.routing import BaseRoute

from banditd.commands.changes import Changes, NoSuchArm
from banditd.commands.status import status_of
from banditd.errors import Unavailable, UserError
from banditd.experiments.catalog import Catalog
from banditd.experiments.entry import Entry
from banditd.kafka.cluster import locate
from banditd.services import Services
from banditd.store.catalog import read_catalog, with_lapsed
from banditd.store.checkpoints import Checkpoint, Checkpoints
from banditd.web.admin import admin_routes, etag_of
from banditd.web.admin_requests import Conditions, Refusal
from banditd_schemas.config import Config
from banditd_schemas.experiment import Experiment
from banditd_schemas.status import ExperimentStatus

# A change gives an emptied Redis the kept catalog. An old one would revive what has since lapsed.
_KEEP_CATALOG_S = 60
_LONGEST_WAIT_S = 5  # for a turn to write


def api_routes(services: Services) -> list[BaseRoute]:
    return admin_routes(services.config.http.admin_token, StoredExperiments(services))


class StoredExperiments:
    """Read from Redis and not from the view, so that every replica shows a change at once."""

    def __init__(self, services: Services) -> None:
        self._services, self._store = services, services.store
        self._kept = Catalog(), time.monotonic()
        self._writing = Lock()  # one replica's writers would only make each other try again

    def listed(self) -> list[Entry]:
        catalog = self._catalog()
        return catalog.live + catalog.archived

    def read(self, name: str) -> tuple[Entry, ExperimentStatus | None]:
        entry = _found(with_lapsed(self._store, self._catalog(), [name]), name)
        return entry, status_of(self._store, [entry]).experiments.get(name)

    def put(self, name: str, new: Experiment, conditions: Conditions) -> tuple[Entry, bool]:
        """Also tells whether it was created."""
        self._check(name, new)
        old: Entry | None = None

        def precondition(catalog: Catalog) -> None:
            nonlocal old
            old = _present(catalog, name)
            conditions.check(etag_of(old) if old else None)

        catalog = self._change(
            name, precondition, lambda changes: changes.define({name: new}, None, self._ends())
        )
        return with_lapsed(self._store, catalog, [name]).entries[name], old is None

    def pause(self, name: str, conditions: Conditions) -> Entry:
        return self._edit(name, conditions, lambda changes: changes.pause(name))

    def resume(self, name: str, conditions: Conditions) -> Entry:
        return self._edit(name, conditions, lambda changes: changes.resume(name))

    def conclude(self, name: str, arm: str, conditions: Conditions) -> Entry:
        return self._edit(name, conditions, lambda changes: changes.conclude(name, arm))

    def delete(self, name: str, conditions: Conditions) -> None:
        self._edit(name, conditions, lambda changes: changes.delete(name))

    def _edit(
        self, name: str, conditions: Conditions, change: Callable[[Changes], Catalog]
    ) -> Entry:
        def precondition(catalog: Catalog) -> None:
            conditions.check(etag_of(_found(catalog, name)))

        return self._change(name, precondition, change).entries[name]

    def _change(
        self,
        name: str,
        precondition: Callable[[Catalog], None],
        change: Callable[[Changes], Catalog],
    ) -> Catalog:
        if not self._writing.acquire(timeout=_LONGEST_WAIT_S):
            raise Unavailable("earlier changes are still waiting for Redis; nothing was changed")
        try:
            return self._keep(change(Changes(self._store, self._catalog(), precondition)))
        except NoSuchArm as error:
            raise Refusal(422, f"arm: {error}", "arm") from None
        except UserError as error:
            raise _conflict(name, str(error)) from None
        finally:
            self._writing.release()

    def _catalog(self) -> Catalog:
        kept, kept_s = self._kept
        known = kept if time.monotonic() - kept_s < _KEEP_CATALOG_S else Catalog()
        try:
            catalog = read_catalog(self._store, known)
        except UserError as error:  # a newer release has changed the stored format
            raise Unavailable(str(error)) from None
        if not catalog.revision:
            raise Unavailable("Redis has lost the experiments, and a replica is putting them back")
        return self._keep(catalog)

    def _keep(self, catalog: Catalog) -> Catalog:
        self._kept = catalog, time.monotonic()
        return catalog

    def _ends(self) -> Checkpoints:
        survey = self._services.surveyor.latest
        return {
            partition: Checkpoint(end, -1, survey.topic_ids.get(locate(partition).topic, ""))
            for partition, end in survey.ends.items()
        }

    def _check(self, name: str, new: Experiment) -> None:
        config = self._services.config
        try:
            Config(config.kafka, config.redis, experiments={name: new}, namespace=config.namespace)
        except ValueError as error:
            problem = str(error).removeprefix("experiments: ")
            raise Refusal(422, f"name: {problem}", "name") from None


def _present(catalog: Catalog, name: str) -> Entry | None:
    entry = catalog.entries.get(name)
    return entry if entry and not entry.deleted else None


def _found(catalog: Catalog, name: str) -> Entry:
    if entry := _present(catalog, name):
        return entry
    raise Refusal(404, f"there is no experiment {name!r}")


def _conflict(name: str, message: str) -> Refusal:
    """The catalog names a key as it stands in the file."""
    if message.startswith(table := f"experiments.{name}."):
        message = message.removeprefix(table)
        return Refusal(409, message, message.partition(":")[0])
    return Refusal(409, message)
