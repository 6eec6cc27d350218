"""Redis Cluster, Valkey and the oldest Redis that is supported."""

import pytest

from banditd_sim.demo.programs import conda_package
from banditd_sim.demo.redis_server import RedisServer
from tests.support.manual import redis_user
from tests.support.rig import Rig, eventually, traffic
from tests.support.topologies import RedisCluster, client

EXPERIMENTS = [f"e{i}" for i in range(24)]


def test_a_cluster_counts_exactly_through_a_migration_and_a_failover(own, tmp_path, brokers):
    cluster = own(RedisCluster(tmp_path))
    rig = own(Rig(tmp_path, brokers, cluster.nodes[0].url))
    rig.settings["experiments"] = {name: {"arms": ["A", "B", "C"]} for name in EXPERIMENTS}
    for node in cluster.nodes:
        client(node).execute_command(*redis_user(rig.namespace, "secret"))
    rig.settings["redis"]["url"] = cluster.nodes[0].url.replace("//", "//banditd:secret@")
    rig.start(2)

    def ledgers(node):
        return len(client(node).keys("*:counts:*"))

    with rig.under_load(experiments=EXPERIMENTS):
        primaries = cluster.primaries()
        eventually(lambda: sum(map(ledgers, primaries)) == len(EXPERIMENTS))
        assert sum(ledgers(node) > 0 for node in primaries) > 1
        source = max(primaries[1:], key=ledgers)
        target = next(node for node in primaries[1:] if node is not source)
        before = ledgers(target)
        cluster.move_slots_with_keys(source, target)
        assert ledgers(target) > before
        rig.counts_on()
        target.kill()
        eventually(lambda: len(cluster.primaries()) == 3)
        rig.counts_on()
    rig.assert_exact()
    assert all(eventually(lambda name=name: rig.allocation(name)) for name in EXPERIMENTS)
    assert rig.command("delete", "e0", "--yes").returncode == 0


@pytest.mark.parametrize("package", ["valkey-server=9.1", "redis-server=7.0"])
def test_other_servers_count_exactly(own, tmp_path, brokers, package):
    program = conda_package(package) / "bin" / package.partition("=")[0]
    rig = own(Rig(tmp_path, brokers, own(RedisServer(tmp_path, program=program)).url))
    rig.start()
    rig.send_tallied(traffic(20_000))
    rig.assert_exact()
    assert eventually(rig.allocation)["weights"]
    assert "WARNING" not in rig.logs()
