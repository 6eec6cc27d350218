// npm install, then: node growthbook.mjs http://localhost:8080 banditd checkout u-1 u-2
import { GrowthBookClient, configureCache } from "@growthbook/growthbook";

const [apiHost, namespace, experiment, ...users] = process.argv.slice(2);

configureCache({ staleTTL: 1000 });
const client = new GrowthBookClient({
  apiHost,
  clientKey: namespace,
  // This is where a service sends its impression.
  trackingCallback: (rule, result) =>
    console.log(JSON.stringify({ unit_id: result.hashValue, arm: result.value, version: rule.phase })),
});
await client.init({ timeout: 5000 });
setInterval(() => client.refreshFeatures(), 1000).unref();

for (const id of users) client.getFeatureValue(experiment, "A", { attributes: { id } });
