"""`banditd skip-lost`: accepts a loss in Kafka, so that halted partitions are read again."""

from banditd.errors import Superseded, UserError
from banditd.experiments.catalog import Catalog
from banditd.ingest.resumption import Resumption, plan_resumptions
from banditd.kafka.cluster import Cluster
from banditd.store.catalog import sync_catalog
from banditd.store.checkpoints import read_checkpoints
from banditd.store.connection import Store
from banditd.store.log import Append, append
from banditd.store.notices import set_notice
from banditd_schemas.config import Config


def skip_lost(config: Config) -> None:
    store, cluster = Store(config), Cluster(config)
    cluster.prepare()
    partitions = cluster.partitions(config.kafka.topic_list)
    revision = sync_catalog(store, Catalog()).counting_revision
    skipped: dict[str, Resumption] = {}
    # Shard by shard, since one may have counted what another has lost.
    for shard, stored in enumerate(read_checkpoints(store)):
        plans = plan_resumptions(cluster, partitions, [stored])
        halted = {partition: plan for partition, plan in plans.items() if plan.gap}
        call = Append(shard, checkpoints={p: (stored[p], plan.start) for p, plan in halted.items()})
        try:
            append(store, revision, [call] if halted else [])
        except Superseded:
            raise UserError(
                "checkpoints or experiments changed meanwhile: run this again"
            ) from None
        skipped |= halted
    for partition, plan in sorted(skipped.items()):
        text = f"{partition} went on from offset {plan.start.offset}: {plan.gap}."
        set_notice(store, partition, text)
        print(text)
    if not skipped:
        print("no partition is halted")
