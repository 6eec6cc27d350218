// npm install, then: node growthbook.mjs http://localhost:8080 banditd checkout u-1 u-2
// With no users, it takes one from each line of its input.
import { createInterface } from "node:readline";
import { GrowthBookClient, configureCache, setPolyfills } from "@growthbook/growthbook";
import { EventSource } from "eventsource";

const [apiHost, namespace, experiment, ...users] = process.argv.slice(2);

setPolyfills({ EventSource }); // browsers have their own
configureCache({ staleTTL: 5000 });
const client = new GrowthBookClient({
  apiHost,
  clientKey: namespace,
  // This is where a service sends its impression.
  trackingCallback: (rule, result) =>
    console.log(JSON.stringify({ unit_id: result.hashValue, arm: result.value, version: rule.phase })),
});
await client.init({ streaming: true, timeout: 5000 });

// After an outage the SDK may wait minutes to open its stream again, and it opens none if `init`
// failed. This fetches whenever `staleTTL` has passed with no payload.
setInterval(() => client.refreshFeatures(), 1000).unref();

for await (const id of users.length ? users : createInterface({ input: process.stdin })) {
  client.getFeatureValue(experiment, "A", { attributes: { id } }); // from memory
}
client.destroy({ destroyAllStreams: true });
