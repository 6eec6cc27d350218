// For a browser, though Node runs it too: node browser.mjs http://localhost:8080 checkout mobile u-1 u-2
import { OFREPWebProvider } from "@openfeature/ofrep-web-provider";
import { OpenFeature } from "@openfeature/web-sdk";
import { impressions } from "./impressions.mjs";

const [baseUrl, experiment, device, ...users] = process.argv.slice(2);

// Its default is to start from the arms that it stored on the last visit.
const provider = new OFREPWebProvider({ baseUrl, cacheMode: "network-first" });
await OpenFeature.setProviderAndWait(provider);
const client = OpenFeature.getClient().addHooks(impressions);

for (const targetingKey of users) {
  await OpenFeature.setContext({ targetingKey, device }); // fetches this user's arm in every experiment
  client.getStringValue(experiment, "A");
}
await OpenFeature.close();
