"""Call `refresh()` about once a second, away from the path of requests."""

import json

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry


class RedisReader:
    def __init__(self, url, experiment, namespace="banditd"):
        self.client = redis.Redis.from_url(url, socket_timeout=1, retry=Retry(NoBackoff(), 0))
        self.key = f"{namespace}:allocation:{experiment}"
        self.allocation = None

    def refresh(self):
        try:
            document = self.client.get(self.key)
        except redis.RedisError:
            return self.allocation  # the last good one
        new = document and json.loads(document)
        if new and (not self.allocation or new["version"] > self.allocation["version"]):
            self.allocation = new
        return self.allocation
