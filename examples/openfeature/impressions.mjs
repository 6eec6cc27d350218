// A hook for OpenFeature's server and web SDKs. It runs after each successful evaluation.
export const impressions = {
  after({ flagKey, context }, { value, reason }) {
    if (reason === "STATIC") return; // the experiment is archived
    const impression = {
      type: "impression",
      experiment: flagKey,
      arm: value,
      unit_id: context.targetingKey,
      attributes: { device: context.device },
    };
    // A service produces this to its Kafka topic. A browser sends it to the site's event collector.
    console.log(JSON.stringify(impression));
  },
};
