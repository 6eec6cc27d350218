"""`banditd skip-lost`: accepts a loss in Kafka, so that halted partitions are read again."""

from banditd.commands.recovery import recover
from banditd.errors import Superseded, UserError
from banditd.experiments.catalog import Catalog, rewound
from banditd.experiments.entry import Entry
from banditd.ingest.resumption import Resumption, plan_resumptions
from banditd.kafka.cluster import Cluster
from banditd.store.catalog import change_catalog, read_catalog
from banditd.store.checkpoints import read_checkpoints
from banditd.store.connection import Store
from banditd.store.log import Append, append
from banditd.store.notices import set_notice
from banditd_schemas.config import Config


def skip_lost(config: Config) -> None:
    store = Store(config)
    if inputs := recover(config, store).inputs:
        config = inputs.with_topics(config)
    cluster = Cluster(config)
    cluster.prepare()
    partitions = cluster.partitions(config.kafka.topic_list)
    skipped: dict[str, Resumption] = {}
    # Shard by shard, since one may have counted what another has lost.
    for shard, stored in enumerate(read_checkpoints(store)):
        plans = plan_resumptions(cluster, partitions, [stored])
        halted = {partition: plan for partition, plan in plans.items() if plan.gap}
        revision = _rewind(store, shard, {p: plan.start.offset for p, plan in halted.items()})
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


def _rewind(store: Store, shard: int, offsets: dict[str, int]) -> int:
    """No experiment may begin past where reading goes on. Returns the counting revision."""

    def changed(catalog: Catalog) -> list[Entry]:
        own = (entry for entry in catalog.live if store.shard_of(entry) == shard)
        return [new for entry in own if (new := rewound(entry, offsets)) != entry]

    known = read_catalog(store, Catalog())
    return (change_catalog(store, known, changed) if offsets else known).counting_revision
