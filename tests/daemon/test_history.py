"""Experiments that begin later than their events: `starts`, `recount`, and rebuilds."""

import json
import random
import secrets
from datetime import UTC, datetime

from confluent_kafka import TopicPartition

from banditd.clock import now_ms
from banditd.experiments.catalog import Catalog, applying
from banditd.store import scripts
from banditd.store.catalog import change_catalog
from banditd.store.checkpoints import read_checkpoints
from banditd.store.connection import Store
from banditd_sim.demo.replica import Replica
from tests.support.model import event, impression
from tests.support.oracle import Oracle, observed
from tests.support.rig import eventually, traffic, wait_for

HOUR_MS = 3_600_000
ARMS = {"arms": ["A", "B", "C"]}
# banditd, but it reads 1,500 records of history at the most, and so stays halfway.
STALLING = """
import time
from banditd import cli
from banditd.ingest.history import HistoryReader
from banditd.kafka import source

source._MOST_RECORDS, taken = 300, [0]
step, take = HistoryReader.step, HistoryReader._take

def counted_take(self, run):
    taken[0] += len(run.records)
    take(self, run)

HistoryReader._take = counted_take
HistoryReader.step = lambda self: step(self) if taken[0] < 1200 else time.sleep(0.02)
cli.main()
"""


def start_stalling(rig):
    replica = Replica(rig.folder, rig.settings)
    replica.command[1:3] = ["-c", STALLING]
    rig.replicas.append(replica)
    replica.start()
    return replica


def shop(people, experiments, at):
    """Each sees every experiment. Those on B buy most, a minute later or two hours later."""
    rng, prefix, events = random.Random(people), secrets.token_hex(4), []
    for number in range(people):
        unit, arm = f"{prefix}-{number}", rng.choice("ABC")
        events += [impression(unit, arm, at, name) for name in experiments]
        for goal in ("cart", "sale"):
            if rng.random() < (0.6 if arm == "B" else 0.1):
                delay_ms = rng.choice([60_000, 2 * HOUR_MS])
                events.append(event(goal, unit, at + delay_ms, value=rng.randrange(1, 50)))
    return events


def starting(at_ms, **more):
    return ARMS | {"starts": datetime.fromtimestamp(at_ms // 1000, UTC)} | more


def run(rig, *arguments):
    done = rig.command(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def oracle_arms(experiments, tallied):
    oracle = Oracle(experiments)
    for events, sent_ms in tallied:
        oracle.add(events, sent_ms)
    return oracle.result().arms


def arms(rig):
    """Once all that was sent is counted, history included."""
    eventually(lambda: not any(each.history for each in rig.settled().experiments.values()))
    assert "Traceback" not in rig.logs()
    return observed(rig.settled()).arms


def halfway(rig, name):
    history = rig.status().experiments[name].history
    return history and 1200 <= history.records_read < history.records and history


def test_starts_reads_history_beside_live_events_and_outlives_a_kill(rig):
    rig.settings["redis"]["shards"] = 2
    names, now = ["revenue", "search"], now_ms()
    for hours, people in ((30, 200), (10, 2000)):
        at = now - hours * HOUR_MS
        rig.send_tallied(shop(people, names, at), timestamp=at)
    stalling = start_stalling(rig)
    rig.settled()
    rig.settings["experiments"] |= dict.fromkeys(names, starting(now - 20 * HOUR_MS, goal="sale"))
    with rig.under_load(["checkout", *names]):
        run(rig, "apply")
        assert len({Store(rig.config).shard_of(rig.catalog().find(n)) for n in names}) == 2
        name = eventually(lambda: next(filter(lambda name: halfway(rig, name), names), None))
        rig.counts_on()
        eventually(lambda: stalling.status().experiments[name].arms["B"].prob_best > 0.99)
        assert max(rig.allocation(name)["weights"].values()) < 0.34
        stalling.kill()
        rig.start(2)
        eventually(lambda: max(rig.allocation(name)["weights"].values()) > 0.4)
    assert arms(rig) == rig.expected().arms
    assert rig.status().notices == []


def test_a_recount_shows_the_old_counts_until_the_new_are_level_and_outlives_a_kill(rig):
    rig.settings["redis"]["shards"] = 2
    old = {"checkout": ARMS | {"goal": "cart", "window": "1h"}, "other": ARMS | {"goal": "cart"}}
    rig.settings["experiments"] = dict(old)
    rig.send_tallied(shop(2000, old, now_ms() - 10 * HOUR_MS))
    stalling = start_stalling(rig)
    rig.settled()
    rig.settings["experiments"]["checkout"] = ARMS | {"goal": "sale", "reward": "count"}
    assert "banditd recount checkout" in rig.command("apply").stderr
    with rig.under_load(list(old)):
        run(rig, "recount", "checkout", "--no-wait")
        assert eventually(lambda: halfway(rig, "checkout")).recount
    assert observed(rig.settled()).arms == oracle_arms(old, rig.tallied) != rig.expected().arms

    with rig.under_load(list(old)):
        stalling.kill()
        rig.start(2)
        eventually(lambda: not rig.catalog().find("checkout").outgoing)
    assert arms(rig) == rig.expected().arms

    rig.settings["experiments"]["other"] = ARMS | {"goal": "cart", "window": "1h"}
    with rig.under_load(list(old)):
        assert run(rig, "recount", "other").endswith("other is recounted\n")
    assert arms(rig) == rig.expected().arms
    eventually(lambda: len(rig.redis.keys(f"{rig.namespace}:*:counts:*")) == 2)


def test_history_waits_while_the_join_is_behind_and_live_events_do_not(rig):
    rig.send_tallied(traffic(100, ["checkout"]))
    rig.start()
    before = rig.settled().experiments["checkout"].arms["A"].impressions
    state = Store(rig.config).key(0, "state")
    rig.redis.hincrby(state, "unjoined_bytes", 8 << 20)
    run(rig, "recount", "checkout", "--no-wait")
    for live in range(1, 6):
        rig.send_tallied([impression(f"live-{live}", "A")])
        due = before + live
        eventually(lambda n=due: rig.status().experiments["checkout"].arms["A"].impressions == n)
    assert rig.catalog().find("checkout").outgoing

    rig.redis.hincrby(state, "unjoined_bytes", -8 << 20)
    eventually(lambda: not rig.catalog().find("checkout").outgoing)
    assert arms(rig) == rig.expected().arms


def test_history_that_ends_in_a_transaction_marker_comes_level(rig):
    producer = rig.new_producer(**{"transactional.id": rig.namespace})
    producer.init_transactions(40)
    producer.begin_transaction()
    for each in (events := traffic(100, ["later"])):
        producer.produce(rig.topic, json.dumps(each))
    producer.commit_transaction()
    rig.tallied.append((events, now_ms()))
    rig.start()
    rig.settled()
    rig.settings["experiments"]["later"] = starting(now_ms() - HOUR_MS)
    run(rig, "apply")
    assert arms(rig) == rig.expected().arms


def test_a_notice_names_only_the_experiments_whose_history_retention_cut_short(rig):
    now, names = now_ms(), ["cut", "whole"]
    gone, kept = shop(20, names, now - 9 * HOUR_MS), shop(30, names, now - 6 * HOUR_MS)
    rig.send(gone, partition=0, timestamp=now - 9 * HOUR_MS)
    rig.send_tallied(kept, partition=0, timestamp=now - 6 * HOUR_MS)
    rig.send_tallied(shop(40, names, now - 3 * HOUR_MS), partition=0, timestamp=now - 3 * HOUR_MS)
    rig.start()
    rig.settled()
    wait_for(rig.admin.delete_records([TopicPartition(rig.topic, 0, len(gone))]))
    rig.settings["experiments"] |= {
        "cut": starting(now - 10 * HOUR_MS, goal="sale"),
        "whole": starting(now - 5 * HOUR_MS, goal="sale"),
    }
    run(rig, "apply")
    assert arms(rig) == rig.expected().arms
    (notice,) = rig.status().notices
    assert notice.startswith("cut lacks the first part of its history")

    assert "notice" not in run(rig, "recount", "whole")
    assert "notice: cut lacks" in run(rig, "recount", "cut")  # it never had those records


def test_a_recount_is_refused_only_if_kafka_lacks_records_that_were_counted(rig):
    def trim(offset):
        wait_for(rig.admin.delete_records([TopicPartition(rig.topic, 0, offset)]))

    rig.send([impression(f"unread-{i}") for i in range(10)], partition=0)
    trim(10)
    rig.send([impression(f"lost-{i}") for i in range(20)], partition=0)
    rig.start()
    rig.settled()
    assert "checkout is recounted" in run(rig, "recount", "checkout")
    rig.settings["experiments"]["later"] = ARMS
    run(rig, "apply")
    rig.send_tallied(traffic(50, ["checkout", "later"]), partition=0)
    whole = arms(rig)
    trim(30)

    refused = rig.command("recount", "checkout")
    assert refused.returncode == 1
    assert f"retention removed offsets 10 to 29 of {rig.topic}:0" in refused.stderr
    assert "later is recounted" in run(rig, "recount", "later")
    assert arms(rig) == whole
    assert "notice: checkout lacks" in run(rig, "recount", "checkout", "--partial")
    assert arms(rig) == rig.expected().arms != whole
    assert "checkout is recounted" in run(rig, "recount", "checkout")

    # Now the counts at stake are those saved on the allocations topic.
    rig.replicas[0].stop()
    rig.redis.delete(*rig.redis.keys(f"{rig.namespace}:*"))
    trim(40)
    assert "offsets 30 to 39" in rig.command("recount", "later").stderr


def test_an_experiment_counts_from_where_it_was_applied_and_so_does_a_rebuild(rig):
    rig.settings["redis"]["shards"] = 2
    rig.settings["experiments"]["again"] = ARMS
    names = ["checkout", "later", "again"]
    rig.start(2)
    rig.send(early := traffic(600, names))
    rig.settled()
    run(rig, "delete", "again", "--yes")
    rig.settings["experiments"]["later"] = ARMS
    with rig.under_load(names):
        rig.counts_on()
        run(rig, "apply")
        rig.counts_on()

    # Each record is judged by its offset, so none may be lost while the catalog changes.
    entries, events = rig.catalog().entries, []
    for record in rig.read_topic(rig.topic):
        each = json.loads(record.value())
        since = entries[each["experiment"]].since.get(f"{rig.topic}:{record.partition()}", [0])
        events += [each] * (record.offset() >= since[0])
    assert {each["experiment"] for each in events if each in early[:100]} == {"checkout"}
    expected = oracle_arms(rig.settings["experiments"], [(events, now_ms())])
    assert {name for name, _ in expected} == set(names)
    assert arms(rig) == expected

    def empty_redis():
        rig.redis.delete(*rig.redis.keys(f"{rig.namespace}:*"))

    empty_redis()
    assert arms(rig) == expected
    for replica in rig.replicas:
        replica.stop()
    empty_redis()
    rig.start()
    assert arms(rig) == expected


def test_records_counted_while_an_experiment_is_being_applied_are_read_again_for_it(rig):
    rig.start()
    rig.send_tallied(traffic(100))
    rig.settled()
    rig.settings["experiments"]["later"] = ARMS
    store, stored = Store(rig.config), []

    def slowly(command, *arguments):
        if arguments[0] is scripts.SAVE_CATALOG and not stored:
            stored.append(rig.send_tallied(traffic(300, ["later"])))
            rig.settled()
        return Store.one(store, command, *arguments)

    store.one = slowly
    change_catalog(store, Catalog(), lambda now: applying(now, rig.config.experiments))
    assert stored
    eventually(lambda: arms(rig) == rig.expected().arms)


def test_after_skip_lost_no_experiment_begins_past_the_end_of_a_truncated_log(rig):
    replica = rig.start()
    rig.send_tallied(traffic(50), partition=0)
    rig.settled()
    replica.stop()
    # To Redis, a truncated log is one that ends before the checkpoint.
    store, partition = Store(rig.config), f"{rig.topic}:0"
    checkpoint = read_checkpoints(store)[0][partition]
    further = checkpoint._replace(offset=checkpoint.offset + 1000)
    rig.redis.hset(store.key(0, "offsets"), partition, further.encode())
    rig.settings["experiments"]["later"] = ARMS
    rig.start()
    rig.says("is halted")
    assert rig.catalog().find("later").since[partition][0] == further.offset
    run(rig, "skip-lost")
    rig.send_tallied(traffic(200, ["checkout", "later"]), partition=0)
    assert arms(rig) == rig.expected().arms
