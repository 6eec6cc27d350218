# First: kubectl create secret generic banditd --from-literal=REDIS_URL=... --from-literal=KAFKA_PASSWORD=...
apiVersion: v1
kind: ConfigMap
metadata:
  name: banditd
data:
  banditd.toml: |
    [kafka]
    brokers = "kafka:9093"
    topics = ["impressions", "conversions"]

    [kafka.client]
    security.protocol = "SASL_SSL"
    sasl.mechanism = "SCRAM-SHA-512"
    sasl.username = "banditd"
    sasl.password = "${KAFKA_PASSWORD}"

    [redis]
    url = "${REDIS_URL}"

    [http]
    host = "0.0.0.0"
    port = 8080
    edge_port = 8081

    [experiments.checkout]
    arms = ["A", "B", "C"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: banditd
spec:
  replicas: 2
  selector:
    matchLabels: { app: banditd }
  template:
    metadata:
      labels: { app: banditd }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8080" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: banditd }
      containers:
        - name: banditd
          image: banditd:0.1.0 # built from deploy/Dockerfile and pushed to your registry
          envFrom:
            - secretRef: { name: banditd }
          ports:
            - { name: operators, containerPort: 8080 }
            - { name: edges, containerPort: 8081 }
          startupProbe:
            httpGet: { path: /healthz, port: operators }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: operators }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: operators }
            periodSeconds: 5
            timeoutSeconds: 3
          # Any replica may have to hold every remembered person: this fits about 20 million
          # (docs/operations.md#sizing). banditd takes its budget from the limit, so request it all.
          resources:
            requests: { cpu: 250m, memory: 1Gi }
            limits: { cpu: "2", memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/banditd, readOnly: true }
      volumes:
        - name: config
          configMap: { name: banditd }
---
apiVersion: v1
kind: Service
metadata:
  name: banditd
spec:
  selector: { app: banditd }
  ports:
    - { name: edges, port: 80, targetPort: edges }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: banditd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: banditd }
