"""Reaches Redis, be it one server, Sentinel or Cluster, and names banditd's keys in it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import RedisClusterException
from redis.retry import Retry
from redis.sentinel import Sentinel
from xxhash import xxh3_64_intdigest

from banditd.errors import Unavailable, UserError
from banditd.experiments.entry import Entry
from banditd.store.url import address_of, checked_url
from banditd_schemas.config import Config

log = logging.getLogger(__name__)

Command = tuple[Any, ...]

FORMAT = 2
_CLUSTER_SHARDS = 16
# A timeout means that the outcome is unknown, so callers look before they send again.
_OPTIONS: dict[str, Any] = {
    "socket_timeout": 5,
    "socket_connect_timeout": 2,
    "retry": Retry(NoBackoff(), 0),
    "protocol": 2,
}


def script(source: bytes, keys: Sequence[str], *arguments: Any) -> Command:
    return ("EVAL", source, len(keys), *keys, *arguments)


class Store:
    def __init__(self, config: Config) -> None:
        self.namespace = config.namespace
        url = checked_url(config.redis.url, "redis.url")
        sentinels = [checked_url(each, "redis.sentinels") for each in config.redis.sentinels]
        self.address = address_of(url)
        with self._translated():
            self._client: Any = _connect(url, sentinels)
            info = self._client.info()
            clustered = bool(info.get("cluster_enabled")) or info.get("redis_mode") == "cluster"
            if clustered:
                self._client = redis.RedisCluster.from_url(url, **_OPTIONS)
        self.shards = range(config.redis.shards or (_CLUSTER_SHARDS if clustered else 1))
        if int(str(info.get("redis_version", 7)).split(".")[0]) < 7:
            raise UserError(f"Redis at {self.address} is too old: banditd needs 7.0 or later")

    def run(self, commands: Sequence[Command]) -> list[Any]:
        """Sends the commands in one round trip. They are not a transaction."""
        if not commands:
            return []
        with self._translated():
            pipeline = self._client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            replies: list[Any] = pipeline.execute(raise_on_error=False)
            for reply in replies:
                if isinstance(reply, Exception):
                    raise reply
            return replies

    def one(self, *command: Any) -> Any:
        return self.run([command])[0]

    def memory(self) -> list[dict[str, Any]]:
        """INFO memory of each primary. Sizes that a managed service leaves out are 0."""
        with self._translated():
            if isinstance(self._client, redis.RedisCluster):
                nodes = self._client.get_primaries()
                infos = [self._client.info("memory", target_nodes=node) for node in nodes]
            else:
                infos = [self._client.info("memory")]
        # A limit says nothing about the room left unless the use is known too.
        unknown = {"used_memory": 0, "maxmemory": 0}
        return [unknown | info if "used_memory" in info else info | unknown for info in infos]

    def refuse_eviction(self) -> None:
        # Only the lease and the overview have a TTL, so the volatile-* policies can drop no data.
        for policy in {info.get("maxmemory_policy") for info in self.memory()}:
            if not policy:
                log.warning(
                    "Redis at %s does not report its eviction policy: see that it is noeviction",
                    self.address,
                )
            elif policy.startswith("allkeys"):
                raise UserError(
                    f"Redis at {self.address} has maxmemory-policy {policy}, which would silently"
                    " drop counts: set it to noeviction"
                )

    def key(self, shard: int, name: str) -> str:
        return f"{self.namespace}:{{{self.namespace}-{shard}}}:{name}"

    def shard_of(self, entry: Entry) -> int:
        return xxh3_64_intdigest(entry.name.encode()) % len(self.shards)

    def allocation_key(self, name: str) -> str:
        return f"{self.namespace}:allocation:{name}"

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except redis.OutOfMemoryError:
            raise Unavailable(f"Redis at {self.address} is full: raise its maxmemory") from None
        except (redis.RedisError, RedisClusterException) as error:
            if isinstance(error, redis.ReadOnlyError) and isinstance(self._client, redis.Redis):
                # redis-py would keep its connections to the demoted server.
                self._client.connection_pool.disconnect(inuse_connections=False)
            raise Unavailable(f"cannot use Redis at {self.address}: {error}") from None


def _connect(url: str, sentinels: list[str]) -> Any:
    if not sentinels:
        return redis.Redis.from_url(url, **_OPTIONS)
    if url.startswith("unix"):
        raise UserError("redis.url: with redis.sentinels, it must be redis://SERVICE or rediss://")
    finder: Any = Sentinel([])
    finder.sentinels = [redis.Redis.from_url(each, **_OPTIONS) for each in sentinels]
    options = _OPTIONS | dict(parse_url(url))
    for located_by_sentinel in ("host", "port", "connection_class"):
        options.pop(located_by_sentinel, None)
    return finder.master_for(address_of(url), ssl=url.startswith("rediss"), **options)
