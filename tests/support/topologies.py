"""Servers as they are run in production, and the ways in which they fail."""

import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import redis

from banditd_sim.demo.process import free_port
from banditd_sim.demo.redis_server import RedisServer
from tests.support.rig import eventually

DURABLE = ("--appendonly", "yes", "--auto-aof-rewrite-percentage", 0)
# A killed broker cannot come back until its old registration has lapsed.
RESTARTABLE = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 300}
_QUICK_SYNC = ("--repl-diskless-sync-delay", 0)


def client(server):
    return redis.Redis.from_url(server.url, decode_responses=True, socket_timeout=10, protocol=2)


@contextmanager
def frozen(process):
    process.child.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.child.send_signal(signal.SIGCONT)


def aof_of(server):
    return max(server.folder.glob("appendonlydir/*.incr.aof"), key=lambda f: f.stat().st_mtime)


def tear_aof(server, length):
    """Kills the server, and leaves it as a power cut does: with only the start of its log."""
    server.kill()
    with aof_of(server).open("r+b") as file:
        file.truncate(length)


def in_sync(server):
    return client(server).info("replication").get("master_link_status") == "up"


class Sentinels(ExitStack):
    """A primary, its replica, and a sentinel that fails over when it is asked to."""

    def __init__(self, folder):
        super().__init__()
        self.primary = self.enter_context(RedisServer(folder, *DURABLE, *_QUICK_SYNC))
        self.replica = self.enter_context(RedisServer(folder, *DURABLE, *_QUICK_SYNC))
        self.resync()
        self.sentinel = self.enter_context(RedisServer(folder, "--sentinel"))
        self._ask("MONITOR", "main", "127.0.0.1", self.primary.port, 1)
        self._ask("SET", "main", "down-after-milliseconds", 600_000, "failover-timeout", 10_000)
        eventually(lambda: self._ask("REPLICAS", "main"))
        self.settings = {"url": "redis://main/0", "sentinels": [self.sentinel.url]}

    def cut_off_replica(self):
        client(self.replica).config_set("masterauth", "wrong")
        client(self.replica).client_kill_filter(_type="master")

    def fail_over(self):
        """The old primary lives on for a while, taking writes that will be lost."""
        eventually(lambda: self._ask("FAILOVER", "main"))
        eventually(
            lambda: self._ask("GET-MASTER-ADDR-BY-NAME", "main")[1] == str(self.replica.port)
        )
        self.primary, self.replica = self.replica, self.primary
        self.resync()

    def resync(self):
        # It may have been cut off once: the sentinel saves that in its file when it promotes it.
        client(self.replica).config_set("masterauth", "")
        eventually(lambda: client(self.replica).replicaof("127.0.0.1", self.primary.port) or True)
        eventually(lambda: in_sync(self.replica))

    def _ask(self, *words):
        return client(self.sentinel).execute_command("SENTINEL", *words)


class RedisCluster(ExitStack):
    """Three primaries, each with a replica."""

    def __init__(self, folder):
        super().__init__()
        options = "--cluster-enabled", "yes", "--cluster-node-timeout", 2000, *_QUICK_SYNC
        self.nodes = [
            self.enter_context(RedisServer(folder, *options, "--cluster-port", free_port()))
            for _ in range(6)
        ]
        addresses = [f"127.0.0.1:{node.port}" for node in self.nodes]
        self._cli("create", *addresses, "--cluster-replicas", 1)
        eventually(lambda: sum(map(in_sync, self.nodes)) == 3)
        eventually(lambda: all("state:ok" in self._ask(node, "INFO") for node in self.nodes))

    def primaries(self):
        alive = (node for node in self.nodes if node.child.poll() is None)
        return [node for node in alive if client(node).info("replication")["role"] == "master"]

    def move_slots_with_keys(self, source, target):
        """One key at a time and slowly, so that calls meet slots that are half moved."""
        old, new = self._ask(source, "MYID"), self._ask(target, "MYID")
        for slot in {self._ask(source, "KEYSLOT", key) for key in client(source).keys("*{*")}:
            self._ask(target, "SETSLOT", slot, "IMPORTING", old)
            self._ask(source, "SETSLOT", slot, "MIGRATING", new)
            while keys := self._ask(source, "GETKEYSINSLOT", slot, 1):
                client(source).migrate("127.0.0.1", target.port, keys, 0, 5000)
                time.sleep(0.1)
            for node in (target, *self.primaries()):
                self._ask(node, "SETSLOT", slot, "NODE", new)

    def _ask(self, node, *words):
        return client(node).execute_command("CLUSTER", *words)

    def _cli(self, *words):
        program = Path(self.nodes[0].command[0]).with_name("redis-cli")
        command = [program, "--cluster", *map(str, words), "--cluster-yes"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
