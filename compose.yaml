# A farm on one host, with Prometheus and Grafana. docs/operators/deploying.md explains it.
name: hlofarm

x-hlofarm: &hlofarm
  image: hlofarm:cpu
  pull_policy: never
  read_only: true
  tmpfs: ["/tmp:mode=1777"] # Triton assembles its kernels there.
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]

x-peer: &peer
  HLOFARM_COORDINATOR: tcp://coordinator:7070
  HLOFARM_KEYS: /keys

services:
  # Makes the keys once, and gives the workers only their own.
  keys:
    <<: *hlofarm
    build: {context: ., target: cpu}
    pull_policy: build
    entrypoint: [tini, -sg, --, sh, -ec]
    command:
      - |
        [ -e /keys/allowed ] || hlofarm keys init /keys
        cp /keys/worker.secret /keys/coordinator.public /var/lib/hlofarm
    volumes: [keys:/keys, worker-keys:/var/lib/hlofarm]

  coordinator:
    <<: *hlofarm
    command: [coordinator]
    environment:
      HLOFARM_STORE: /var/lib/hlofarm/store
      HLOFARM_LISTEN: tcp://*:7070
      HLOFARM_KEYS: /keys
      HLOFARM_METRICS: 0.0.0.0:9470
      HLOFARM_LOG_FORMAT: json
    volumes: [keys:/keys:ro, store:/var/lib/hlofarm]
    ports: [127.0.0.1:7070:7070]
    depends_on: {keys: {condition: service_completed_successfully}}
    restart: unless-stopped

  worker:
    <<: *hlofarm
    command: [worker]
    environment:
      <<: *peer
      HLOFARM_CACHE: none
      HLOFARM_METRICS: 0.0.0.0:9470
      HLOFARM_LOG_FORMAT: json
    volumes: [worker-keys:/keys:ro]
    depends_on: [coordinator]
    stop_grace_period: 30s
    restart: unless-stopped

  # docker compose run client list
  client:
    <<: *hlofarm
    profiles: [client]
    environment: *peer
    volumes: [keys:/keys:ro]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics:/prometheus
    ports: [127.0.0.1:9090:9090]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      PROMETHEUS_URL: http://prometheus:9090
    volumes:
      - ./monitoring/provisioning:/etc/grafana/provisioning:ro
      - ./monitoring/dashboards:/usr/share/hlofarm/monitoring/dashboards:ro
      - grafana:/var/lib/grafana
    ports: [127.0.0.1:3000:3000]
    restart: unless-stopped

volumes: {keys: {}, worker-keys: {}, store: {}, metrics: {}, grafana: {}}
