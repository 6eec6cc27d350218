"""Settles which experiments a starting replica runs, and which events it reads."""

import logging

from banditd.commands.recovery import Mirror, is_tended, read_mirror, restore
from banditd.errors import Unavailable
from banditd.experiments.catalog import Catalog, applying_each, unseen
from banditd.experiments.entry import Entry
from banditd.experiments.inputs import Inputs
from banditd.kafka.cluster import Cluster
from banditd.store.catalog import change_catalog, read_catalog, with_lapsed
from banditd.store.connection import Store
from banditd.store.notices import clear_notices, clear_notices_of, set_notice
from banditd_schemas.allocation import Allocation
from banditd_schemas.config import Config

log = logging.getLogger(__name__)


def open_catalog(
    config: Config, store: Store, cluster: Cluster
) -> tuple[Catalog, dict[str, Allocation]]:
    """The catalog with this file applied, and the allocations on the topic."""
    inputs, refused = Inputs.of(config), dict[str, str]()

    def new_entries(catalog: Catalog) -> list[Entry]:
        nonlocal refused
        changed, refused = applying_each(catalog, unseen(catalog, config.experiments))
        return changed

    def new_inputs(catalog: Catalog) -> Inputs | None:
        if catalog.inputs and inputs.digest in catalog.inputs.applied:
            return None
        cluster.partitions(config.kafka.topic_list)  # a misspelt topic must not stop the others
        return inputs

    mirror, names = _read_mirror(config, store, cluster), config.experiments
    catalog = change_catalog(store, restore(store, mirror), new_entries, new_inputs, names=names)
    _report_experiments(config, store, with_lapsed(store, catalog, names), refused)
    _report_inputs(store, catalog, inputs)
    return catalog, {n: a for n, a in mirror.allocations.items() if n in catalog.entries}


def _read_mirror(config: Config, store: Store, cluster: Cluster) -> Mirror:
    try:
        return read_mirror(config, cluster)
    except Unavailable:
        if read_catalog(store, Catalog()).revision and is_tended(store):
            return Mirror([], {}, {})
        raise


def _report_experiments(
    config: Config, store: Store, catalog: Catalog, refused: dict[str, str]
) -> None:
    outdated = set()
    for name, definition in config.experiments.items():
        entry = catalog.entries.get(name)
        if name in refused or not entry:
            outcome = "keeps its stored definition" if entry else "does not run"
            text = f"{name} {outcome}, as the file's was refused: {refused[name]}."
            log.warning("%s", text)
            set_notice(store, f"refused {name}", text)
        elif entry.deleted or entry.definition != definition:
            outdated.add(name)
            log.warning(
                "%r was %s after this file was applied, and stays so; `banditd apply` undoes that",
                name,
                "deleted" if entry.deleted else "changed",
            )
    clear_notices_of(store, "refused", but=outdated | refused.keys())


def _report_inputs(store: Store, catalog: Catalog, inputs: Inputs) -> None:
    if catalog.inputs and catalog.inputs.digest != inputs.digest:
        text = (
            "A replica started with an earlier [events] or kafka.topics, and reads by the newer"
            " ones. To go back to the earlier ones, run `banditd apply` with its file."
        )
        log.warning("%s", text)
        set_notice(store, "inputs", text)
    else:
        clear_notices(store, ["inputs"])
