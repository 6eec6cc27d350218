# docker compose -f deploy/compose.yaml up --build, then open http://localhost:3000
name: banditd

x-banditd: &banditd
  build: { context: .., dockerfile: deploy/Dockerfile }
  volumes: ["./banditd.toml:/etc/banditd/banditd.toml:ro"]

services:
  kafka:
    image: apache/kafka:4.2.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server localhost:9092 --list
      interval: 10s
      retries: 12

  topics:
    image: apache/kafka:4.2.1
    depends_on:
      kafka: { condition: service_healthy }
    entrypoint: [sh, -ec]
    command:
      - >-
        for topic in impressions conversions; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
        --create --if-not-exists --partitions 3 --topic $$topic; done

  redis:
    image: redis:8.2
    command: [redis-server, --appendonly, "yes", --maxmemory, 1gb, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
    healthcheck:
      test: redis-cli ping
      interval: 2s

  banditd:
    <<: *banditd
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      topics: { condition: service_completed_successfully }
      redis: { condition: service_healthy }

  simulator:
    <<: *banditd
    entrypoint: [banditd-sim]
    command: [produce, three-arm, --config, /etc/banditd/banditd.toml, --rate, "50", --duplicates, "0.02"]
    depends_on: [banditd]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/banditd/dashboard.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/banditd.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/banditd.yaml:ro
      - ./grafana/dashboard.json:/var/lib/banditd/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  kafka:
  redis:
