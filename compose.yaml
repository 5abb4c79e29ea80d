# deploy/secrets.sh && docker compose up --build --detach --wait
# docs/deployment.md explains the rest.
name: metamesh

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

x-check: &check
  interval: 5s
  timeout: 3s
  retries: 6
  start_period: 60s

x-environment: &environment
  METAMESH_CONFIG: /etc/metamesh/metamesh.toml
  METAMESH_NATS_URL: nats://mesh:${NATS_MESH_PASSWORD:?run deploy/secrets.sh first}@nats:4222
  METAMESH_REDIS_URL: redis://:${REDIS_PASSWORD:?run deploy/secrets.sh first}@redis:6379
  # Passed on from .env or the shell, where they are set.
  METAMESH_MODEL:
  METAMESH_MODEL_URL:
  METAMESH_RECOVERY__WEBHOOK_URL:
  METAMESH_RECOVERY__WEBHOOK_SECRET:
  OPENAI_API_KEY:

# No published port and no container name, so each worker can be scaled. The health check is the image's.
x-worker: &worker
  <<: *service
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment: *environment
  # The folder, as a mounted file would not follow an editor that replaces it.
  volumes: ["./deploy:/etc/metamesh:ro"]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  init: true
  # A worker drains for up to 8 seconds, and then closes its connections.
  stop_grace_period: 15s
  depends_on:
    nats: {condition: service_healthy}
    redis: {condition: service_healthy}

services:
  assessor: {<<: *worker, command: [run, assessor]}
  scorer: {<<: *worker, command: [run, scorer]}
  critic: {<<: *worker, command: [run, critic]}
  judge: {<<: *worker, command: [run, judge]}
  watchdog: {<<: *worker, command: [run, watchdog]}
  recovery: {<<: *worker, command: [run, recovery]}
  selfmodel: {<<: *worker, command: [run, selfmodel]}
  gateway:
    <<: *worker
    command: [run, gateway]
    environment:
      <<: *environment
      METAMESH_TOKEN: ${METAMESH_TOKEN:?run deploy/secrets.sh first}
    ports: ["${PUBLISH_ON:-127.0.0.1}:8420:8420"]

  nats:
    <<: *service
    image: nats:2.11-alpine
    command: [nats-server, -c, /etc/metamesh/nats.conf, -sd, /data, -m, "8222"]
    environment:
      MESH_PASSWORD: '"${NATS_MESH_PASSWORD}"'
      AGENT_PASSWORD: '"${NATS_AGENT_PASSWORD:?run deploy/secrets.sh first}"'
    volumes:
      - ./deploy/nats/nats.conf:/etc/metamesh/nats.conf:ro
      - nats:/data
    ports: ["${PUBLISH_ON:-127.0.0.1}:4222:4222"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]

  redis:
    <<: *service
    image: redis:7.4-alpine
    command: [redis-server, /etc/metamesh/redis.conf, --dir, /data, --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes:
      - ./deploy/redis/redis.conf:/etc/metamesh/redis.conf:ro
      - redis:/data
    healthcheck:
      <<: *check
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=15d
      - --web.external-url=http://localhost:9090
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://localhost:9093
      - --cluster.listen-address=
    volumes:
      - ./deploy/alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/secrets.sh first}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/metamesh.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/metamesh.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/metamesh.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/metamesh.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  nats:
  redis:
  prometheus:
  alertmanager:
  grafana:
