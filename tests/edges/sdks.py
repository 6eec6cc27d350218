"""The stock SDKs. Each takes visits, which are a payload and its users, and gives their arms."""

import json
import tempfile

from growthbook import GrowthBook, InMemoryStickyBucketService

from tests.support.node import run_node

JAVASCRIPT = """
import { readFileSync } from "node:fs";
import { GrowthBookClient, LocalStorageStickyBucketService } from "@growthbook/growthbook";
const { visits, sticky } = JSON.parse(readFileSync(process.argv.at(-1)));
const docs = new Map();
const localStorage = { getItem: (key) => docs.get(key), setItem: (key, doc) => docs.set(key, doc) };
const service = new LocalStorageStickyBucketService({ localStorage });
const arms = [];
for (const [payload, users] of visits) {
  const client = new GrowthBookClient().initSync({ payload });
  arms.push([]);
  for (const attributes of users) {
    const user = sticky ? await client.applyStickyBuckets({ attributes }, service) : { attributes };
    arms.at(-1).push(client.getFeatureValue("checkout", "none", user));
  }
}
console.log(JSON.stringify(arms));
"""


def javascript(visits, sticky=False):
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"visits": visits, "sticky": sticky}, file)
        file.flush()
        return json.loads(run_node("--input-type=module", "-e", JAVASCRIPT, file.name))


def python(visits, sticky=False):
    service = InMemoryStickyBucketService() if sticky else None

    def arm(payload, user):
        sdk = GrowthBook(
            features=payload["features"], attributes=user, sticky_bucket_service=service
        )
        return sdk.get_feature_value("checkout", "none")

    return [[arm(payload, user) for user in users] for payload, users in visits]
