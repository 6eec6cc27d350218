// Prints the arm of each evaluation context. Its SDK is 1.x, which the provider asks for.
import { GrowthbookProvider } from "@openfeature/growthbook-provider";
import { OpenFeature } from "@openfeature/server-sdk";

const [payload, contexts] = process.argv.slice(2).map((each) => JSON.parse(each));
await OpenFeature.setProviderAndWait(new GrowthbookProvider({}, { payload }));
const client = OpenFeature.getClient();
const arms = contexts.map((context) => client.getStringValue("checkout", "none", context));
console.log(JSON.stringify(await Promise.all(arms)));
