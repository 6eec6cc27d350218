"""`banditd check`."""

from banditd.commands.sample import show_sample
from banditd.errors import Unavailable, UserError
from banditd.events.fields import Fields
from banditd.experiments.catalog import Catalog, applying_each, unseen
from banditd.kafka.cluster import Cluster
from banditd.kafka.scan import scan
from banditd.store.catalog import read_catalog, with_lapsed
from banditd.store.connection import Store
from banditd_schemas.config import Config

_MOST_RECORDS = 200_000


def check(config: Config, sample: int) -> None:
    """Tries both services before it fails, so that one run says all that is wrong."""
    Fields(config)  # the transform must compile, whatever the services say
    print(f"configuration: valid; experiments: {len(config.experiments)}")
    faults, catalog = [], Catalog()
    try:
        store = Store(config)
        store.refuse_eviction()
        catalog = with_lapsed(store, read_catalog(store, catalog), config.experiments)
        print(f"Redis: reached at {store.address}; experiments stored: {len(catalog.live)}")
    except (UserError, Unavailable) as error:
        faults.append(str(error))
    try:
        changed, refused = applying_each(catalog, unseen(catalog, config.experiments))
        catalog = catalog.updated(changed, 0)
        faults += refused.values()
        cluster, topics = Cluster(config), config.kafka.topic_list
        partitions = cluster.partitions(topics)
        print(f"Kafka: reached at {config.kafka.brokers}; partitions to read: {len(partitions)}")
        if sample:
            last = min(sample, max(_MOST_RECORDS // len(partitions), 1))
            show_sample(config, catalog.live, scan(cluster, topics, last))
    except (UserError, Unavailable) as error:
        faults.append(str(error))
    if faults:
        raise UserError("; ".join(faults))
