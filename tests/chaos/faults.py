"""Each fault does its harm, lets it last, and mends it. The next may strike before recovery."""

import json
import signal
import time

import msgspec
from confluent_kafka.admin import NewPartitions

from banditd.clock import now_ms
from banditd.store.checkpoints import read_checkpoints
from banditd.store.connection import Store
from banditd.store.progress import read_progress
from banditd_schemas.config import Config
from banditd_sim.demo.replica import Replica
from tests.chaos.audit import OTHER_WORD
from tests.support.clocks import set_clock
from tests.support.direct import DAY, HOUR
from tests.support.model import impression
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
    _copy_redis(stage)
    time.sleep(rng.uniform(1.5, 2.5))
    _restore_redis(stage)


def restore_redis_from_before_two_decisions(stage, rng):
    rig, number = stage.rig, len(stage.decided)
    concluded, added = f"concluded{number}", f"added{number}"
    _apply(stage, concluded)
    _copy_redis(stage)
    _command(stage, "conclude", concluded, "B")
    _apply(stage, added)
    stage.decided |= {concluded: "concluded", added: "running"}
    eventually(lambda: all(rig.latest_on_topic(n)["state"] == s for n, s in stage.decided.items()))
    for replica in rig.replicas:
        replica.kill()
    _restore_redis(stage)
    for replica in rig.replicas:
        stage.restart(replica)
    stage.check_decisions()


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


def move_a_clock(stage, rng):
    """It stays wrong, through restarts too, until this fault strikes again."""
    victim = rng.choice(stage.rig.replicas)
    for replica in stage.rig.replicas:
        off_ms = rng.choice([-1, 1]) * rng.choice([30_000, HOUR, 3 * DAY, 90 * DAY])
        set_clock(replica, off_ms if replica is victim else 0)


def send_wrong_stamps(stage, rng):
    """Not between the calendar and the present: to banditd, that would be time passing."""
    today_ms = stage.calendar.today_ms
    for at in (today_ms - 5 * HOUR, today_ms - 90 * DAY, now_ms() + 3 * DAY, now_ms() + 90 * DAY):
        stage.rig.send(_strangers(stage, rng, at), timestamp=at)


def roll_out_a_mapping(stage, rng):
    """Events that only the new mapping reads are sent while one replica has it in its file."""
    first = rng.choice(stage.rig.replicas)
    stage.rig.settings["events"] = mapping = {"impressions": ["impression", OTHER_WORD]}
    first.stop()
    _edit(first, events=mapping)
    stage.restart(first)
    today_ms = stage.calendar.today_ms
    events = [each | {"type": OTHER_WORD} for each in _strangers(stage, rng, today_ms)]
    stage.rig.send(events, timestamp=today_ms)
    for replica in stage.rig.replicas:
        _edit(replica, events=mapping)


def start_with_a_refused_edit(stage, rng):
    replica, name = rng.choice(stage.rig.replicas), rng.choice(stage.experiments)
    experiments = stage.rig.settings["experiments"]
    replica.stop()
    _edit(replica, experiments=experiments | {name: experiments[name] | {"reward": "binary"}})
    stage.restart(replica)
    _edit(replica, experiments=experiments)


def run_a_second_namespace(stage, rng):
    """Neither names a group. Each must get every partition."""
    settings = stage.rig.settings | {"namespace": f"other{rng.getrandbits(32)}"}
    store, partitions = Store(msgspec.convert(settings, Config)), eventually(stage.partitions)
    neighbour = Replica(stage.rig.folder, settings)
    try:
        stage.restart(neighbour)
        eventually(lambda: read_checkpoints(store)[0].keys() >= set(partitions), 90)
        stage.rig.settled(180)
    finally:
        neighbour.kill()


def _strangers(stage, rng, at):
    units = (f"stranger-{rng.getrandbits(64)}" for _ in range(600))
    return [impression(unit, "A", at, rng.choice(stage.experiments)) for unit in units]


def _edit(replica, **settings):
    document = msgspec.toml.decode(replica.config.read_bytes())
    replica.config.write_bytes(msgspec.toml.encode(document | settings))


def _command(stage, *arguments):
    eventually(lambda: stage.rig.command(*arguments).returncode == 0)


def _apply(stage, name):
    """An experiment that no event is for, and that is in no replica's file."""
    settings = stage.rig.settings
    stage.rig.settings = settings | {"experiments": {name: {"arms": ["A", "B"], "goal": "unsent"}}}
    _command(stage, "apply")
    stage.rig.settings = settings


def _copy_redis(stage):
    copy = "redis.call('COPY', key, key, 'DB', 1, 'REPLACE')"
    every = f"for _, key in ipairs(redis.call('KEYS', '*')) do {copy} end"
    client(stage.redis.primary).eval(every, 0)


def _restore_redis(stage):
    primary = client(stage.redis.primary)
    primary.swapdb(0, 1)
    primary.eval("redis.call('SELECT', 1) redis.call('FLUSHDB', 'ASYNC')", 0)


# After these, Redis holds less than it did.
UNDOING = [
    tear_the_aof,
    fail_over_to_a_stale_replica,
    fail_over_behind_a_proxy,
    restore_redis_from_before_two_decisions,
]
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
    move_a_clock,
    send_wrong_stamps,
    restore_redis_from_before_two_decisions,
    roll_out_a_mapping,
    start_with_a_refused_edit,
    run_a_second_namespace,
]
