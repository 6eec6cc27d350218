"""Call `refresh()` about once a second, away from the path of requests, and `arm()` in them.

The SDK is given no host. With one, it fetches inside a request whenever its cache has expired.
"""

import json
from http.client import HTTPException
from urllib.request import Request, urlopen

from growthbook import Feature, GrowthBook


class GrowthBookReader:
    def __init__(self, base_url, send_impression, namespace="banditd", sticky_bucket_service=None):
        self.url = f"{base_url}/api/features/{namespace}"
        self.send_impression = send_impression
        self.sticky_bucket_service = sticky_bucket_service
        self.etag = ""
        self.features = {}

    def refresh(self):
        request = Request(self.url, headers={"If-None-Match": self.etag})
        try:
            with urlopen(request, timeout=1) as reply:
                payload, self.etag = json.load(reply), reply.headers["ETag"]
        except (OSError, HTTPException, ValueError):  # "304 Not Modified" comes this way too
            return  # the last good features stand
        self.features = {name: Feature(**each) for name, each in payload["features"].items()}

    def arm(self, experiment, attributes, fallback):
        feature = self.features.get(experiment)
        if feature is None:
            return fallback
        # An instance holds one user, so threads cannot share it.
        sdk = GrowthBook(
            features={experiment: feature},
            attributes=attributes,
            on_experiment_viewed=self.send_impression,
            sticky_bucket_service=self.sticky_bucket_service,
        )
        return sdk.get_feature_value(experiment, fallback)
