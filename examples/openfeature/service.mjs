// npm install, then: node service.mjs http://localhost:8080 checkout mobile u-1 u-2
import { OFREPProvider } from "@openfeature/ofrep-provider";
import { OpenFeature } from "@openfeature/server-sdk";
import { impressions } from "./impressions.mjs";

const [baseUrl, experiment, device, ...users] = process.argv.slice(2);

// The provider has no time limit of its own.
const fetchImplementation = (request) => fetch(request, { signal: AbortSignal.timeout(500) });
await OpenFeature.setProviderAndWait(new OFREPProvider({ baseUrl, fetchImplementation }));
const client = OpenFeature.getClient().addHooks(impressions);

for (const targetingKey of users) await client.getStringValue(experiment, "A", { targetingKey, device });
