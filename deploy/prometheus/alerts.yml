# Each alert has an entry in docs/runbook.md, and tests in alerts.test.yml.
groups:
  - name: banditd
    rules:
      # These merge the replicas of one deployment: one job, Kubernetes namespace (if any) and
      # banditd namespace.
      - record: banditd:staleness_seconds:min
        expr: >-
          min by (job, namespace, banditd_namespace) (
            banditd_staleness_seconds
            * on (job, namespace, instance) group_left (banditd_namespace) banditd_info
          )

      - record: banditd:staleness_seconds:max
        expr: >-
          max by (job, namespace, banditd_namespace) (
            banditd_staleness_seconds
            * on (job, namespace, instance) group_left (banditd_namespace) banditd_info
          )

      - record: banditd:consumer_lag:max
        expr: >-
          max by (job, namespace, banditd_namespace, topic, partition) (
            banditd_consumer_lag
            * on (job, namespace, instance) group_left (banditd_namespace) banditd_info
          )

      - record: banditd:events:max
        expr: >-
          max by (job, namespace, banditd_namespace, outcome) (
            banditd_events
            * on (job, namespace, instance) group_left (banditd_namespace) banditd_info
          )

      - record: banditd:redis_used:ratio
        expr: >-
          max by (job, namespace, banditd_namespace) (
            banditd_redis_used_bytes / (banditd_redis_max_bytes > 0)
            * on (job, namespace, instance) group_left (banditd_namespace) banditd_info
          )

      - record: banditd:memory_days_left:min
        expr: >-
          min by (job, namespace, banditd_namespace, of) (
            banditd_memory_days_left
            * on (job, namespace, instance) group_left (banditd_namespace) banditd_info
          )

      - record: banditd:kafka_write_failures:increase10m
        expr: >-
          sum by (job, namespace, banditd_namespace, topic) (
            increase(banditd_kafka_write_failures_total[10m])
            * on (job, namespace, instance) group_left (banditd_namespace) banditd_info
          )

      - record: banditd:arm_weight:max
        expr: >-
          max by (job, namespace, banditd_namespace, experiment, arm) (
            banditd_arm_weight
            * on (job, namespace, instance) group_left (banditd_namespace) banditd_info
          )

      - record: banditd:arm_impressions:delta30m
        expr: >-
          max by (job, namespace, banditd_namespace, experiment, arm) (
            delta(banditd_arm_impressions[30m])
            * on (job, namespace, instance) group_left (banditd_namespace) banditd_info
          )

      - record: banditd:metric_breached:max
        expr: >-
          max by (job, namespace, banditd_namespace, experiment, metric, arm) (
            banditd_metric_breached
            * on (job, namespace, instance) group_left (banditd_namespace) banditd_info
          )

      # Under 1,000 trials, an experiment has hardly started and the share says little.
      - record: banditd:unmatched_share:max
        expr: >-
          max by (job, namespace, banditd_namespace, experiment) (
            (banditd_unmatched_share and sum without (arm) (banditd_arm_impressions) >= 1000)
            * on (job, namespace, instance) group_left (banditd_namespace) banditd_info
          )

      # A deployment that was seen in the last day has gone, or there is none at all.
      - alert: BanditdDown
        expr: >-
          group by (job, namespace, banditd_namespace) (last_over_time(banditd_info[1d]))
          unless group by (job, namespace, banditd_namespace) (banditd_info)
          or on () absent(banditd_staleness_seconds)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica answers. Edges keep their last weights.

      - alert: BanditdStaleWeights
        expr: banditd:staleness_seconds:min > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Weights do not reflect the last minute of events.

      - alert: BanditdLagGrowing
        expr: >-
          sum without (topic, partition) (banditd:consumer_lag:max)
          > 10000 + 1.1 * sum without (topic, partition) (banditd:consumer_lag:max offset 5m)
          or (
            sum without (topic, partition) (banditd:consumer_lag:max) > 1e6
            and sum without (topic, partition) (deriv(banditd:consumer_lag:max[10m])) > 0
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Events arrive faster than they are counted.

      - alert: BanditdRejectedEvents
        expr: >-
          sum without (outcome) (delta(banditd:events:max{outcome="rejected"}[10m]))
          > 10 + 0.01 * sum without (outcome) (delta(banditd:events:max{outcome="impression"}[10m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of events are being rejected.

      # Buyers who are in no experiment are unmatched too, so only a near-total miss is a fault.
      - alert: BanditdUnmatchedConversions
        expr: >-
          sum without (outcome) (delta(banditd:events:max{outcome=~"unmatched|waiting"}[1h]))
          > 100 + 20 * sum without (outcome) (delta(banditd:events:max{outcome="conversion"}[1h]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 95% of conversions find no impression.

      # A shop-wide goal rightly has buyers who are in no experiment. So a share over half is said
      # for its first day only, and a near-total miss for as long as it lasts.
      - alert: BanditdExperimentUnmatched
        expr: >-
          banditd:unmatched_share:max > 0.95
          or (
            banditd:unmatched_share:max > 0.5
            unless max_over_time(banditd:unmatched_share:max[1d] offset 1d) > 0.5
          )
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Most conversions of {{ $labels.experiment }} find no impression.

      - alert: BanditdGuardrailBreached
        expr: banditd:metric_breached:max > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $labels.arm }} of {{ $labels.experiment }} is past the guardrail of
            {{ $labels.metric }}.

      - alert: BanditdRedisMemory
        expr: banditd:redis_used:ratio > 0.85
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Redis is over 85% full. At 100%, counting waits.

      - alert: BanditdMemoryRunningOut
        expr: banditd:memory_days_left:min < 14
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Remembered people will fill {{ $labels.of }} memory within 14 days.

      - alert: BanditdKafkaWritesFail
        expr: banditd:kafka_write_failures:increase10m > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Records cannot be written to {{ $labels.topic }}.

      # An edge may use any weight of the half hour before, so the bounds span them all.
      - alert: BanditdTrafficIgnoresWeights
        expr: >-
          (
            banditd:arm_impressions:delta30m + 5
            < 0.5 * min_over_time(banditd:arm_weight:max[1h])
              * ignoring (arm) group_left sum without (arm) (banditd:arm_impressions:delta30m)
          or
            banditd:arm_impressions:delta30m - 30
            > (0.01 + 1.3 * max_over_time(banditd:arm_weight:max[1h]))
              * ignoring (arm) group_left sum without (arm) (banditd:arm_impressions:delta30m)
          )
          unless ignoring (experiment, arm) max_over_time(banditd:staleness_seconds:max[45m]) > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Traffic to {{ $labels.arm }} of {{ $labels.experiment }} is far from its weight.
