# Each alert has an entry in docs/runbook.md, and tests in alerts.test.yml.
groups:
  - name: banditd
    rules:
      - alert: BanditdDown
        expr: absent(banditd_staleness_seconds)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica answers. Edges keep their last weights.

      - alert: BanditdStaleWeights
        expr: min by (job) (banditd_staleness_seconds) > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Weights do not reflect the last minute of events.

      - alert: BanditdLagGrowing
        expr: >-
          sum by (job) (max by (job, topic, partition) (banditd_consumer_lag))
          > 10000 + 1.1 * sum by (job) (max by (job, topic, partition) (banditd_consumer_lag offset 5m))
          or (
            sum by (job) (max by (job, topic, partition) (banditd_consumer_lag)) > 1e6
            and sum by (job) (deriv(banditd_consumer_lag[10m])) > 0
          )
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Events arrive faster than they are counted.

      - alert: BanditdRejectedEvents
        expr: >-
          max by (job) (delta(banditd_events{outcome="rejected"}[10m]))
          > 10 + 0.01 * max by (job) (delta(banditd_events{outcome="impression"}[10m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of events are being rejected.

      # Buyers who are in no experiment are unmatched too, so only a near-total miss is a fault.
      - alert: BanditdUnmatchedConversions
        expr: >-
          sum by (job) (max by (job, outcome) (delta(banditd_events{outcome=~"unmatched|waiting"}[1h])))
          > 100 + 20 * max by (job) (delta(banditd_events{outcome="conversion"}[1h]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 95% of conversions find no impression.

      - alert: BanditdRedisMemory
        expr: max by (job) (banditd_redis_used_bytes / (banditd_redis_max_bytes > 0)) > 0.85
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Redis is over 85% full. At 100%, counting waits.

      - alert: BanditdMemoryRunningOut
        expr: min by (job, of) (banditd_memory_days_left) < 14
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Remembered people will fill {{ $labels.of }} memory within 14 days.

      - alert: BanditdKafkaWritesFail
        expr: sum by (job, topic) (increase(banditd_kafka_write_failures_total[10m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Records cannot be written to {{ $labels.topic }}.

      - record: banditd:arm_impressions:delta30m
        expr: max by (job, experiment, arm) (delta(banditd_arm_impressions[30m]))

      # An edge may use any weight of the half hour before, so the bounds span them all.
      - alert: BanditdTrafficIgnoresWeights
        expr: >-
          (
            banditd:arm_impressions:delta30m + 5
            < 0.5 * min by (job, experiment, arm) (min_over_time(banditd_arm_weight[1h]))
              * on (job, experiment) group_left sum by (job, experiment) (banditd:arm_impressions:delta30m)
          or
            banditd:arm_impressions:delta30m - 30
            > (0.01 + 1.3 * max by (job, experiment, arm) (max_over_time(banditd_arm_weight[1h])))
              * on (job, experiment) group_left sum by (job, experiment) (banditd:arm_impressions:delta30m)
          )
          unless on (job) max by (job) (max_over_time(banditd_staleness_seconds[45m])) > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Traffic to {{ $labels.arm }} of {{ $labels.experiment }} is far from its weight.
