# A broker, a simulated stream with one change, and a monitor: docker compose -f docker/compose.yaml up
name: remwatch

x-remwatch: &remwatch
  build: {context: .., dockerfile: docker/Dockerfile}
  volumes: ["data:/data"]

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:  # Setting one property discards all of the image's defaults, so this list is complete.
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  simulator:
    <<: *remwatch
    command: simulate --scenario step --step-term 2 --step-size -0.5 --events 12000 --seed 1 --out events.csv

  producer:
    <<: *remwatch
    command: replay events.csv kafka://kafka:19092/events --create 1 --rate 500
    depends_on:
      kafka: {condition: service_healthy}
      simulator: {condition: service_completed_successfully}

  monitor:
    <<: *remwatch
    command: >-
      watch kafka://kafka:19092/events --store live.duckdb --listen 0.0.0.0:9464
      --actors events-actors.csv --width 3600
      --model "send('z') + difference('z') + outdegree_sender(scaling='std') + inertia(scaling='std')
      + transitivity(scaling='std')"
    ports: ["127.0.0.1:9464:9464"]
    restart: unless-stopped  # also if it starts before the producer has made the topic
    depends_on:
      producer: {condition: service_started}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9464/health')"]
      start_period: 60s

volumes:
  data:
  kafka:
