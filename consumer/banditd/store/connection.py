"""Reaches Redis, be it one server, Sentinel or Cluster, and names banditd's keys in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import RedisClusterException
from redis.retry import Retry
from redis.sentinel import Sentinel
from xxhash import xxh3_64_intdigest

from banditd.errors import Unavailable, UserError
from banditd.experiments.entry import Entry
from banditd_schemas.config import Config, Redis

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
        self.address = _address(config.redis)
        with self._translated():
            self._client: Any = _connect(config.redis)
            info = self._client.info()
            clustered = bool(info.get("cluster_enabled"))
            if clustered:
                self._client = redis.RedisCluster.from_url(config.redis.url, **_OPTIONS)
        self.shards = range(config.redis.shards or (_CLUSTER_SHARDS if clustered else 1))
        if int(str(info["redis_version"]).split(".")[0]) < 7:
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
        """INFO memory of each primary."""
        with self._translated():
            if isinstance(self._client, redis.RedisCluster):
                nodes = self._client.get_primaries()
                return [self._client.info("memory", target_nodes=node) for node in nodes]
            return [self._client.info("memory")]

    def refuse_eviction(self) -> None:
        # Only the publisher's lease has a TTL, so the volatile-* policies can drop no data.
        for info in self.memory():
            if (policy := info["maxmemory_policy"]).startswith("allkeys"):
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


def _connect(settings: Redis) -> Any:
    if not settings.sentinels:
        return redis.Redis.from_url(settings.url, **_OPTIONS)
    finder: Any = Sentinel([])
    finder.sentinels = [redis.Redis.from_url(url, **_OPTIONS) for url in settings.sentinels]
    options: dict[str, Any] = dict(parse_url(settings.url))
    for located_by_sentinel in ("host", "port", "connection_class"):
        options.pop(located_by_sentinel, None)
    service = urlsplit(settings.url).netloc.rpartition("@")[2]
    return finder.master_for(service, ssl=settings.url.startswith("rediss"), **options, **_OPTIONS)


def _address(settings: Redis) -> str:
    """Where Redis is, without the password."""
    try:
        for url in (settings.url, *settings.sentinels):
            parts = urlsplit(url)
            # An unescaped / ? or # ends the host early, and part of the password becomes the host.
            if "@" in parts.fragment + parts.query or (parts.hostname and "@" in parts.path):
                raise ValueError
            parse_url(url)
    except ValueError:
        raise UserError(
            "redis.url or redis.sentinels: not a valid URL; in a password, percent-encode / ? # @"
        ) from None
    parts = urlsplit(settings.url)
    return parts.netloc.rpartition("@")[2] or parts.path
