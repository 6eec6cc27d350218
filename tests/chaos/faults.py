"""Each fault does its harm, lets it last, and mends it. The next may strike before recovery."""

import json
import signal
import time

from confluent_kafka.admin import NewPartitions

from banditd.store.connection import Store
from banditd.store.progress import read_progress
from tests.support.rig import eventually, traffic, wait_for
from tests.support.saboteur import DEATH_WARRANT
from tests.support.topologies import aof_of, client, frozen, tear_aof


def kill_a_replica(stage, rng):
    replica = rng.choice(stage.rig.replicas)
    replica.kill()
    time.sleep(rng.uniform(0, 2))
    stage.restart(replica)


def kill_an_owner_in_a_snapshot(stage, rng):
    (stage.rig.folder / DEATH_WARRANT).touch()
    replicas, store = stage.rig.replicas, Store(stage.rig.config)
    (victim,) = eventually(lambda: [r for r in replicas if r.child.poll() == -signal.SIGKILL], 120)
    # Slices are stored in order of id, so the newest of a whole snapshot ends at the last id.
    newest = [list(snapshot.slices.values())[-1:] for _, snapshot in read_progress(store)]
    assert any(each.last_id < 2**64 - 1 for shard in newest for each in shard)
    time.sleep(rng.uniform(0, 2))
    stage.restart(victim)


def roll_a_replica(stage, rng):
    replica = rng.choice(stage.rig.replicas)
    replica.stop()
    stage.restart(replica)


def freeze_a_replica(stage, rng):
    with frozen(rng.choice(stage.rig.replicas)):
        time.sleep(rng.uniform(4, 6))


def stop_every_replica(stage, rng):
    for replica in stage.rig.replicas:
        replica.kill()
    time.sleep(rng.uniform(1, 3))
    for replica in stage.rig.replicas:
        stage.restart(replica)


def lose_replies(stage, rng):
    for _ in range(10):
        client(stage.redis.primary).client_kill_filter(_type="normal")
        time.sleep(rng.uniform(0, 0.3))


def freeze_redis(stage, rng):
    with frozen(stage.redis.primary):
        time.sleep(rng.uniform(5.5, 7))


def tear_the_aof(stage, rng):
    primary = stage.redis.primary
    eventually(lambda: not client(primary).info("persistence")["aof_rewrite_in_progress"])
    length = aof_of(primary).stat().st_size
    time.sleep(rng.uniform(1, 2))
    tear_aof(primary, (length + aof_of(primary).stat().st_size) // 2)
    primary.start()
    stage.redis.resync()


def fail_over_to_a_stale_replica(stage, rng):
    stage.redis.cut_off_replica()
    time.sleep(rng.uniform(1, 2))
    stage.redis.fail_over()


def fail_over_behind_a_proxy(stage, rng):
    """Redis goes back in time while every connection stays up, so no error warns a replica."""
    primary = client(stage.redis.primary)
    copy = "redis.call('COPY', key, key, 'DB', 1, 'REPLACE')"
    primary.eval(f"for _, key in ipairs(redis.call('KEYS', '*')) do {copy} end", 0)
    time.sleep(rng.uniform(1.5, 2.5))
    primary.swapdb(0, 1)
    primary.eval("redis.call('SELECT', 1) redis.call('FLUSHDB', 'ASYNC')", 0)


def deny_a_command(stage, rng):
    """Each is one that a script comes to after other writes."""
    primary = client(stage.redis.primary)

    def refusals():
        return primary.info("errorstats").get("errorstat_NOPERM", {}).get("count", 0)

    for command in ("append", rng.choice(["hincrby", "hdel"])):
        primary.execute_command("ACL", "SETUSER", "default", f"-{command}")
        before = refusals()
        eventually(lambda before=before: refusals() > before, 120)
        time.sleep(rng.uniform(0, 1))
        primary.execute_command("ACL", "SETUSER", "default", "+@all")


def fill_redis(stage, rng):
    primary = client(stage.redis.primary)
    primary.config_set("maxmemory", primary.info("memory")["used_memory"] // 2)
    time.sleep(rng.uniform(1, 3))
    primary.config_set("maxmemory", 0)


def empty_redis(stage, rng):
    stage.check()  # a rebuild would hide whatever has gone wrong so far
    stage.empty_redis()


def restart_the_broker(stage, rng):
    stage.kafka.kill()
    stage.kafka.start()
    eventually(stage.partitions)


def add_a_partition(stage, rng):
    count = len(eventually(stage.partitions)) + 1
    wait_for(stage.rig.admin.create_partitions([NewPartitions(stage.rig.topic, count)]))


def abort_a_transaction(stage, rng):
    producer = stage.rig.new_producer(**{"transactional.id": stage.rig.namespace})
    producer.init_transactions()
    producer.begin_transaction()
    for event in traffic(1000, stage.experiments, rng):
        producer.produce(stage.rig.topic, json.dumps(event))
    producer.flush()
    time.sleep(rng.uniform(0, 1))
    producer.abort_transaction()


def send_garbage(stage, rng):
    records = [None, b"\xff", b'{"type":'] * rng.randrange(1, 5000)
    stage.rig.send(records, timestamp=stage.calendar.today_ms)


ALL = [
    kill_a_replica,
    kill_an_owner_in_a_snapshot,
    roll_a_replica,
    freeze_a_replica,
    stop_every_replica,
    lose_replies,
    freeze_redis,
    tear_the_aof,
    fail_over_to_a_stale_replica,
    fail_over_behind_a_proxy,
    deny_a_command,
    fill_redis,
    empty_redis,
    restart_the_broker,
    add_a_partition,
    abort_a_transaction,
    send_garbage,
]
