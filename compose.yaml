# kafkabus with a PostgreSQL and a Kafka of its own, on one machine. See docs/deployment.md.
name: kafkabus

x-kafkabus: &kafkabus
  build: .
  env_file: .env
  environment:
    SECRET_KEY: ${SECRET_KEY:?write SECRET_KEY in .env}
    DATABASE_URL: postgres://kafkabus:${POSTGRES_PASSWORD:?write POSTGRES_PASSWORD in .env}@postgres/kafkabus
    ENVIRONMENT: ${ENVIRONMENT:-production}
    # The site is published on loopback only. Turn this on when a proxy with TLS is in front of it.
    REQUIRE_HTTPS: ${REQUIRE_HTTPS:-false}
  volumes:
    - ./apps:/apps:ro
  init: true
  restart: unless-stopped
  # A worker takes up to a minute to finish the batches that it has begun.
  stop_grace_period: 90s
  depends_on:
    migrate:
      condition: service_completed_successfully
    kafka:
      condition: service_healthy

services:
  migrate:
    <<: *kafkabus
    command: kafkabus migrate
    restart: "no"
    depends_on:
      postgres:
        condition: service_healthy

  web:
    <<: *kafkabus
    ports:
      - 127.0.0.1:8000:8000

  qcluster:
    <<: *kafkabus
    command: kafkabus qcluster

  worker:
    <<: *kafkabus
    command: kafkabus exchange_worker

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: kafkabus
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped
    healthcheck:
      # Ask over TCP. While the image creates the database, it runs a temporary server that listens only on a Unix socket.
      test: pg_isready --host=127.0.0.1 --username=kafkabus
      interval: 2s
      retries: 30

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    restart: unless-stopped
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server localhost:9092 --list
      interval: 15s
      timeout: 15s
      retries: 10

volumes:
  kafka:
  postgres:
