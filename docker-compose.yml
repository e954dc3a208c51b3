# The whole system on one host. Every port is published on 127.0.0.1 only.
name: sepsis

x-environment: &environment
  SEPSIS_KAFKA: kafka:19092
  SEPSIS_REDIS: redis://redis:6379/0

x-service: &service
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    kafka: { condition: service_healthy }
    redis: { condition: service_healthy }
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - "import os, urllib.request as u; u.urlopen(os.environ['HEALTH_URL'], timeout=5)"
    interval: 10s
    timeout: 8s
    retries: 3
    start_period: 60s

x-worker-environment: &worker-environment
  <<: *environment
  SEPSIS_BOARD_USERS: /secrets/users
  # SEPSIS_POLICY: /policy.toml   # and add "./policy.toml:/policy.toml:ro" to the volumes below
  HEALTH_URL: http://127.0.0.1:6066/healthz

x-worker: &worker
  <<: *service
  command:
    - sh
    - -c
    - python -m stream.board first-user /secrets/users
      && exec faust -A stream.app worker --web-bind 0.0.0.0
  volumes: ["board-secrets:/secrets"]

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: 720 # as long as Redis keeps a silent encounter
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 15s
      timeout: 15s
      retries: 8

  redis:
    image: redis:7.4
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 3s
      retries: 20

  worker:
    <<: *worker
    environment: *worker-environment
    ports: ["127.0.0.1:6066:6066"]

  # docker compose --profile gpu up --scale worker=0
  worker-gpu:
    <<: *worker
    profiles: [gpu]
    environment:
      <<: *worker-environment
      SEPSIS_DEVICE: cuda
    ports: ["127.0.0.1:6067:6066"]
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  bridge:
    <<: *service
    command:
      - sh
      - -c
      - |
        umask 077
        test -s /secrets/token || python -c 'import secrets; print(secrets.token_urlsafe())' > /secrets/token
        SEPSIS_BRIDGE_TOKEN=$$(cat /secrets/token) exec python -m bridge serve
    environment:
      <<: *environment
      SEPSIS_BRIDGE_HOST: 0.0.0.0
      SEPSIS_MLLP_ALLOW: 172.16.0.0/12,192.168.0.0/16,10.0.0.0/8 # Docker's own networks
      # SEPSIS_SITE: /site.toml   # and add "./site.toml:/site.toml:ro" to the volumes below
      HEALTH_URL: http://127.0.0.1:8080/healthz
    ports: ["127.0.0.1:2575:2575", "127.0.0.1:8080:8080"]
    volumes: ["bridge-secrets:/secrets"]

  # With no SEPSIS_RECEIVERS it pages nobody, and records what it would have sent.
  pager:
    <<: *service
    command: [python, -m, bridge, page]
    environment:
      <<: *environment
      SEPSIS_PAGER_HOST: 0.0.0.0
      HEALTH_URL: http://127.0.0.1:8081/healthz
      # SEPSIS_RECEIVERS: /receivers.toml   # with each secret that the file names
    # volumes: ["./receivers.toml:/receivers.toml:ro"]
    ports: ["127.0.0.1:8081:8081"]

volumes:
  kafka:
  redis:
  board-secrets:
  bridge-secrets:
