"""`banditd check`."""

from banditd.core.catalog import Catalog, applying, unseen
from banditd.errors import Unavailable, UserError
from banditd.kafka.cluster import Cluster
from banditd.store.catalog import read_catalog
from banditd.store.connection import Store
from banditd_schemas.config import Config


def check(config: Config) -> None:
    print(f"configuration: valid, with {len(config.experiments)} experiments")
    faults = []
    for probe in (_check_redis, _check_kafka):
        try:
            probe(config)
        except (UserError, Unavailable) as error:
            faults.append(str(error))
    if faults:
        raise UserError("; ".join(faults))


def _check_redis(config: Config) -> None:
    store = Store(config)
    store.refuse_eviction()
    catalog = read_catalog(store, Catalog())
    applying(catalog, unseen(catalog, config.experiments))
    print(f"Redis: reached at {store.address}, with {len(catalog.live)} experiments stored")


def _check_kafka(config: Config) -> None:
    partitions = Cluster(config).partitions(config.kafka.topic_list)
    print(f"Kafka: reached at {config.kafka.brokers}, with {len(partitions)} partitions to read")
