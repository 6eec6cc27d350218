# promtool test rules alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: the last replica goes
    interval: 1m
    input_series:
      - series: banditd_staleness_seconds{job="b"}
        values: 1 1 stale
    alert_rule_test:
      - alertname: BanditdDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No replica answers. Edges keep their last weights.

  - name: one of two replicas goes
    interval: 1m
    input_series:
      - series: banditd_info{job="b",instance="1",banditd_namespace="shop"}
        values: 1 1 stale
      - series: banditd_staleness_seconds{job="b",instance="2"}
        values: 1x10
      - series: banditd_info{job="b",instance="2",banditd_namespace="shop"}
        values: 1x10
    alert_rule_test:
      - alertname: BanditdDown
        eval_time: 6m
        exp_alerts: []

  - name: reading has stopped
    interval: 1m
    input_series:
      - &info
        series: banditd_info{job="b",banditd_namespace="shop"}
        values: 1x120
      - series: banditd_staleness_seconds{job="b"}
        values: 0+60x10
    alert_rule_test:
      - alertname: BanditdStaleWeights
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: b, banditd_namespace: shop, severity: critical }
            exp_annotations:
              summary: Weights do not reflect the last minute of events.

  - name: a restart is caught up with
    interval: 1m
    input_series:
      - *info
      - series: banditd_staleness_seconds{job="b"}
        values: 1 1 1 1 50 110 1 1
    alert_rule_test:
      - alertname: BanditdStaleWeights
        eval_time: 6m
        exp_alerts: []

  - name: lag grows
    interval: 1m
    input_series:
      - *info
      - series: banditd_consumer_lag{job="b",topic="t",partition="0"}
        values: 0+20000x30
    alert_rule_test:
      - alertname: BanditdLagGrowing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: b, banditd_namespace: shop, severity: warning }
            exp_annotations:
              summary: Events arrive faster than they are counted.

  - name: a large backlog shrinks
    interval: 1m
    input_series:
      - *info
      - series: banditd_consumer_lag{job="b",topic="t",partition="0"}
        values: 9000000-100000x30
    alert_rule_test:
      - alertname: BanditdLagGrowing
        eval_time: 20m
        exp_alerts: []

  - name: a tenth is rejected
    interval: 1m
    input_series:
      - *info
      - series: banditd_events{job="b",outcome="impression"}
        values: 0+900x30
      - series: banditd_events{job="b",outcome="rejected"}
        values: 0+100x30
    alert_rule_test:
      - alertname: BanditdRejectedEvents
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: b, banditd_namespace: shop, severity: warning }
            exp_annotations:
              summary: Over 1% of events are being rejected.

  - name: a stray record is rejected
    interval: 1m
    input_series:
      - *info
      - series: banditd_events{job="b",outcome="impression"}
        values: 0+900x30
      - series: banditd_events{job="b",outcome="rejected"}
        values: 5000+1x30
    alert_rule_test:
      - alertname: BanditdRejectedEvents
        eval_time: 20m
        exp_alerts: []

  - name: ids do not match
    interval: 1m
    input_series:
      - *info
      - series: banditd_events{job="b",outcome="conversion"}
        values: 0x90
      - series: banditd_events{job="b",outcome="waiting"}
        values: 0+50x90
    alert_rule_test:
      - alertname: BanditdUnmatchedConversions
        eval_time: 80m
        exp_alerts:
          - exp_labels: { job: b, banditd_namespace: shop, severity: warning }
            exp_annotations:
              summary: Over 95% of conversions find no impression.

  - name: most buyers are in no experiment
    interval: 1m
    input_series:
      - *info
      - series: banditd_events{job="b",outcome="conversion"}
        values: 0+10x90
      - series: banditd_events{job="b",outcome="waiting"}
        values: 0+50x90
    alert_rule_test:
      - alertname: BanditdUnmatchedConversions
        eval_time: 80m
        exp_alerts: []

  - name: one experiment misses most conversions, one few, and one has hardly started
    interval: 1m
    input_series:
      - *info
      - series: banditd_unmatched_share{job="b",experiment="checkout"}
        values: 0.6x60
      - series: banditd_arm_impressions{job="b",experiment="checkout",arm="A"}
        values: 600x60
      - series: banditd_arm_impressions{job="b",experiment="checkout",arm="B"}
        values: 600x60
      - series: banditd_unmatched_share{job="b",experiment="search"}
        values: 0.4x60
      - series: banditd_arm_impressions{job="b",experiment="search",arm="A"}
        values: 9000x60
      - series: banditd_unmatched_share{job="b",experiment="new"}
        values: 1x60
      - series: banditd_arm_impressions{job="b",experiment="new",arm="A"}
        values: 20x60
    alert_rule_test:
      - alertname: BanditdExperimentUnmatched
        eval_time: 40m
        exp_alerts: &unmatched
          - exp_labels: { job: b, banditd_namespace: shop, experiment: checkout, severity: warning }
            exp_annotations:
              summary: Most conversions of checkout find no impression.

  - name: a shop-wide goal is let be after a day, until nearly nothing matches
    interval: 4m
    input_series:
      - series: banditd_info{job="b",banditd_namespace="shop"}
        values: 1x400
      - series: banditd_unmatched_share{job="b",experiment="checkout"}
        values: 0.8x375 0.97x25
      - series: banditd_arm_impressions{job="b",experiment="checkout",arm="A"}
        values: 9000x400
    alert_rule_test:
      - alertname: BanditdExperimentUnmatched
        eval_time: 25h
        exp_alerts: []
      - alertname: BanditdExperimentUnmatched
        eval_time: 26h
        exp_alerts: *unmatched

  - name: one arm breaches a guardrail after five minutes
    interval: 1m
    input_series:
      - *info
      - series: banditd_metric_breached{job="b",experiment="checkout",metric="quits",arm="B"}
        values: 0x5 1x5
      - series: banditd_metric_breached{job="b",experiment="checkout",metric="quits",arm="C"}
        values: 0x10
    alert_rule_test:
      - alertname: BanditdGuardrailBreached
        eval_time: 5m
        exp_alerts: []
      - alertname: BanditdGuardrailBreached
        eval_time: 8m
        exp_alerts:
          - exp_labels:
              job: b
              banditd_namespace: shop
              experiment: checkout
              metric: quits
              arm: B
              severity: critical
            exp_annotations:
              summary: B of checkout is past the guardrail of quits.

  - name: Redis is nearly full
    interval: 1m
    input_series:
      - *info
      - series: banditd_redis_used_bytes{job="b"}
        values: 90x10
      - series: banditd_redis_max_bytes{job="b"}
        values: 100x10
    alert_rule_test:
      - alertname: BanditdRedisMemory
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: b, banditd_namespace: shop, severity: warning }
            exp_annotations:
              summary: Redis is over 85% full. At 100%, counting waits.

  - name: Redis has no limit
    interval: 1m
    input_series:
      - *info
      - series: banditd_redis_used_bytes{job="b"}
        values: 90x10
      - series: banditd_redis_max_bytes{job="b"}
        values: 0x10
    alert_rule_test:
      - alertname: BanditdRedisMemory
        eval_time: 8m
        exp_alerts: []

  - name: a replica will be full in ten days, and Redis in forty
    interval: 1m
    input_series:
      - *info
      - series: banditd_memory_days_left{job="b",of="replica"}
        values: 10x20
      - series: banditd_memory_days_left{job="b",of="redis"}
        values: 40x20
    alert_rule_test:
      - alertname: BanditdMemoryRunningOut
        eval_time: 18m
        exp_alerts:
          - exp_labels: { job: b, banditd_namespace: shop, severity: warning, of: replica }
            exp_annotations:
              summary: Remembered people will fill replica memory within 14 days.

  - name: growth will level off in time
    interval: 1m
    input_series:
      - *info
      - series: banditd_memory_days_left{job="b",of="replica"}
        values: Inf+0x20
    alert_rule_test:
      - alertname: BanditdMemoryRunningOut
        eval_time: 18m
        exp_alerts: []

  - name: writes fail
    interval: 1m
    input_series:
      - *info
      - series: banditd_kafka_write_failures_total{job="b",topic="t"}
        values: 0+2x20
    alert_rule_test:
      - alertname: BanditdKafkaWritesFail
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: b, banditd_namespace: shop, severity: warning, topic: t }
            exp_annotations:
              summary: Records cannot be written to t.

  - name: writes failed long ago
    interval: 1m
    input_series:
      - *info
      - series: banditd_kafka_write_failures_total{job="b",topic="t"}
        values: 7x20
    alert_rule_test:
      - alertname: BanditdKafkaWritesFail
        eval_time: 15m
        exp_alerts: []

  - name: an arm has weight and no traffic
    interval: 1m
    input_series:
      - *info
      - series: banditd_arm_weight{job="b",experiment="e",arm="A"}
        values: 0.99x90
      - series: banditd_arm_impressions{job="b",experiment="e",arm="A"}
        values: 0+200x90
      - series: banditd_arm_weight{job="b",experiment="e",arm="B"}
        values: 0.01x90
      - series: banditd_arm_impressions{job="b",experiment="e",arm="B"}
        values: 0x90
    alert_rule_test:
      - alertname: BanditdTrafficIgnoresWeights
        eval_time: 80m
        exp_alerts:
          - exp_labels: { job: b, banditd_namespace: shop, severity: warning, experiment: e, arm: B }
            exp_annotations:
              summary: Traffic to B of e is far from its weight.

  - name: edges keep an even split
    interval: 1m
    input_series:
      - *info
      - series: banditd_arm_weight{job="b",experiment="e",arm="A"}
        values: 0.9x90
      - series: banditd_arm_impressions{job="b",experiment="e",arm="A"}
        values: 0+500x90
      - series: banditd_arm_weight{job="b",experiment="e",arm="B"}
        values: 0.1x90
      - series: banditd_arm_impressions{job="b",experiment="e",arm="B"}
        values: 0+500x90
    alert_rule_test:
      - alertname: BanditdTrafficIgnoresWeights
        eval_time: 80m
        exp_alerts:
          - exp_labels: { job: b, banditd_namespace: shop, severity: warning, experiment: e, arm: B }
            exp_annotations:
              summary: Traffic to B of e is far from its weight.

  - name: edges follow a swing twenty minutes late
    interval: 1m
    input_series:
      - *info
      - series: banditd_arm_weight{job="b",experiment="e",arm="A"}
        values: 0.9x39 0.1x80
      - series: banditd_arm_impressions{job="b",experiment="e",arm="A"}
        values: 0+900x60 54100+100x59
      - series: banditd_arm_weight{job="b",experiment="e",arm="B"}
        values: 0.1x39 0.9x80
      - series: banditd_arm_impressions{job="b",experiment="e",arm="B"}
        values: 0+100x60 6900+900x59
    alert_rule_test:
      - alertname: BanditdTrafficIgnoresWeights
        eval_time: 75m
        exp_alerts: []

  - name: one deployment goes, and its namesake in another Kubernetes namespace stays
    interval: 1m
    input_series:
      - series: banditd_info{job="b",namespace="live",instance="1",banditd_namespace="shop"}
        values: 1 1 stale
      - series: banditd_info{job="b",namespace="test",instance="2",banditd_namespace="shop"}
        values: 1x10
      - series: banditd_staleness_seconds{job="b",namespace="test",instance="2"}
        values: 1x10
    alert_rule_test:
      - alertname: BanditdDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { job: b, namespace: live, banditd_namespace: shop, severity: critical }
            exp_annotations:
              summary: No replica answers. Edges keep their last weights.

  - name: healthy neighbours in either kind of namespace hide nothing
    interval: 1m
    input_series:
      - series: banditd_info{job="b",namespace="live",instance="1",banditd_namespace="shop"}
        values: 1x30
      - series: banditd_staleness_seconds{job="b",namespace="live",instance="1"}
        values: 0+60x30
      - series: banditd_events{job="b",namespace="live",instance="1",outcome="impression"}
        values: 0+900x30
      - series: banditd_events{job="b",namespace="live",instance="1",outcome="rejected"}
        values: 0+100x30
      - series: banditd_info{job="b",namespace="live",instance="2",banditd_namespace="other"}
        values: 1x30
      - series: banditd_staleness_seconds{job="b",namespace="live",instance="2"}
        values: 1x30
      - series: banditd_events{job="b",namespace="live",instance="2",outcome="impression"}
        values: 0+900000x30
      - series: banditd_info{job="b",namespace="test",instance="3",banditd_namespace="shop"}
        values: 1x30
      - series: banditd_staleness_seconds{job="b",namespace="test",instance="3"}
        values: 1x30
      - series: banditd_events{job="b",namespace="test",instance="3",outcome="impression"}
        values: 0+900000x30
    alert_rule_test:
      - alertname: BanditdStaleWeights
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: b, namespace: live, banditd_namespace: shop, severity: critical }
            exp_annotations:
              summary: Weights do not reflect the last minute of events.
      - alertname: BanditdRejectedEvents
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: b, namespace: live, banditd_namespace: shop, severity: warning }
            exp_annotations:
              summary: Over 1% of events are being rejected.
