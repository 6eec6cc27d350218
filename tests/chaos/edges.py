"""Reads weights as edges do, all through the run, and notes every answer that is not good."""

import json
import time
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import urlopen

import redis

_REPUBLISHED_WITHIN_S = 10


def is_valid(allocation):
    points = [weight * 10_000 for weight in allocation["weights"].values()]
    return sum(map(round, points)) == 10_000 and all(abs(p - round(p)) < 1e-6 for p in points)


class Edges:
    def __init__(self, rig, sentinels, experiment):
        self._rig, self._sentinels, self._experiment = rig, sentinels, experiment
        self._versions = {}
        self._excused_until_s = 0
        self.answers = 0
        self.bad = []

    def redis_was_emptied(self):
        self._excused_until_s = time.monotonic() + _REPUBLISHED_WITHIN_S

    def watch(self, stop):
        while not stop.wait(0.2):
            self._ask_redis()
            for replica in self._rig.replicas:
                self._ask_replica(replica)

    def _ask_redis(self):
        key = f"{self._rig.namespace}:allocation:{self._experiment}"
        try:
            document = redis.Redis.from_url(self._sentinels.primary.url, socket_timeout=1).get(key)
        except redis.RedisError:
            return  # the source is down
        if document or time.monotonic() > self._excused_until_s:
            self._judge(document and is_valid(json.loads(document)), f"Redis gave {document}")

    def _ask_replica(self, replica):
        process = replica.child
        try:
            allocation = json.load(
                urlopen(f"{replica.url}/v1/allocations/{self._experiment}", timeout=1)
            )
        except HTTPError as error:
            return self._judge(False, f"a replica gave {error}")
        except (OSError, HTTPException):
            return None
        rose = allocation["version"] >= self._versions.get(process, 0)
        self._versions[process] = allocation["version"]
        return self._judge(rose and is_valid(allocation), f"a replica gave {allocation}")

    def _judge(self, good, complaint):
        self.answers += 1
        if not good:
            self.bad.append(complaint)
