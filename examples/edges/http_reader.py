"""Call `refresh()` about once a second, away from the path of requests."""

import json
from http.client import HTTPException
from urllib.parse import quote
from urllib.request import Request, urlopen


class HttpReader:
    def __init__(self, base_url, experiment):
        self.url = f"{base_url}/v1/allocations/{quote(experiment, safe='')}"
        self.etag = ""
        self.allocation = None

    def refresh(self):
        try:
            with urlopen(
                Request(self.url, headers={"If-None-Match": self.etag}), timeout=1
            ) as reply:
                new, self.etag = json.load(reply), reply.headers["ETag"]
        except (OSError, HTTPException, ValueError):  # "304 Not Modified" comes this way too
            return self.allocation  # the last good one
        if not self.allocation or new["version"] > self.allocation["version"]:
            self.allocation = new
        return self.allocation
