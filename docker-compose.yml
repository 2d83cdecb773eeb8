# Berth with a demo cluster: docker compose up
# For a real cluster, add deploy/compose.cluster.yml. Both are described in docs/running.md.
name: berth

x-database-url: &database-url
  BERTH_DATABASE_URL: postgresql://berth:${BERTH_POSTGRES_PASSWORD:-demo-only}@postgres:5432/berth

x-kubeconfig: &kubeconfig
  BERTH_KUBECONFIG: /etc/berth/kube/config

x-ready: &ready
  test:
    - CMD
    - python3
    - -Sc
    - >-
      import http.client as h, sys; c = h.HTTPConnection('127.0.0.1', 8420);
      c.request('GET', '/readyz'); r = c.getresponse(); print(r.read().decode());
      sys.exit(r.status != 200)
  interval: 5s
  timeout: 5s
  start_period: 2m

x-container: &container
  restart: unless-stopped
  logging:
    driver: json-file
    options: {max-size: 5m, max-file: "2"}

x-berth: &berth
  <<: *container
  # Each service gets its own tag of the one image, so that parallel builds do not collide.
  build: {context: ., dockerfile: deploy/Dockerfile}
  healthcheck: *ready
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Only the recorder can tell that the log has been rewound, so nobody writes before it has looked.
x-after-recorder: &after-recorder
  recorder: {condition: service_healthy}

x-cluster-client: &cluster-client
  <<: *berth
  volumes: ["kubeconfig:/etc/berth/kube:ro"]
  depends_on:
    <<: *after-recorder
    demo-cluster: {condition: service_healthy}

services:
  nats:
    <<: *container
    image: nats:2.14-alpine
    command: [nats-server, --config, /etc/nats/berth.conf]
    environment:
      # NATS parses the value, so the quotes keep one that starts with a digit a string.
      BERTH_NATS_PASSWORD: '"${BERTH_NATS_PASSWORD:-demo-only}"'
      BERTH_NATS_PASSWORD_SUBSCRIBER: '"${BERTH_NATS_PASSWORD_SUBSCRIBER:-${BERTH_NATS_PASSWORD:-demo-only}}"'
      BERTH_NATS_PASSWORD_NODE_WATCHER: '"${BERTH_NATS_PASSWORD_NODE_WATCHER:-${BERTH_NATS_PASSWORD:-demo-only}}"'
      BERTH_NATS_PASSWORD_TOPOLOGY_UPDATER: '"${BERTH_NATS_PASSWORD_TOPOLOGY_UPDATER:-${BERTH_NATS_PASSWORD:-demo-only}}"'
      BERTH_NATS_PASSWORD_METRICS_COLLECTOR: '"${BERTH_NATS_PASSWORD_METRICS_COLLECTOR:-${BERTH_NATS_PASSWORD:-demo-only}}"'
      BERTH_NATS_PASSWORD_SCHEDULING_CORE: '"${BERTH_NATS_PASSWORD_SCHEDULING_CORE:-${BERTH_NATS_PASSWORD:-demo-only}}"'
      BERTH_NATS_PASSWORD_BINDER: '"${BERTH_NATS_PASSWORD_BINDER:-${BERTH_NATS_PASSWORD:-demo-only}}"'
      BERTH_NATS_PASSWORD_RECORDER: '"${BERTH_NATS_PASSWORD_RECORDER:-${BERTH_NATS_PASSWORD:-demo-only}}"'
      BERTH_NATS_PASSWORD_API: '"${BERTH_NATS_PASSWORD_API:-${BERTH_NATS_PASSWORD:-demo-only}}"'
    ports: ["127.0.0.1:${BERTH_NATS_PORT:-4222}:4222"]
    volumes:
      - nats:/data
      - ./deploy/nats.conf:/etc/nats/berth.conf:ro
      - ./services/berth_cli/local/nats-accounts.conf:/etc/nats/nats-accounts.conf:ro
      - ./deploy/check-nats:/etc/nats/check-nats:ro
    healthcheck:
      test: [CMD, sh, /etc/nats/check-nats, "http://127.0.0.1:8222/healthz", /tmp/nats.pid]
      interval: 3s
      start_period: 1m

  postgres:
    <<: *container
    image: postgres:18
    # A parallel query can outgrow a container's own 64 MiB.
    shm_size: 1gb
    environment:
      POSTGRES_USER: berth
      POSTGRES_PASSWORD: ${BERTH_POSTGRES_PASSWORD:-demo-only}
      # So that `docker compose exec postgres psql` needs no arguments.
      PGUSER: berth
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # By TCP: while it creates the database, a temporary server answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 3s
      start_period: 1m

  recorder:
    <<: *berth
    command: [run, recorder]
    environment:
      <<: *database-url
      BERTH_NATS_URL: nats://recorder:${BERTH_NATS_PASSWORD_RECORDER:-${BERTH_NATS_PASSWORD:-demo-only}}@nats:4222
      BERTH_RETENTION: ${BERTH_RETENTION:-30d}
    depends_on:
      nats: {condition: service_healthy}
      postgres: {condition: service_healthy}

  node-watcher:
    <<: *cluster-client
    command: [run, node-watcher]
    environment:
      <<: *kubeconfig
      BERTH_NATS_URL: nats://node-watcher:${BERTH_NATS_PASSWORD_NODE_WATCHER:-${BERTH_NATS_PASSWORD:-demo-only}}@nats:4222

  topology-updater:
    <<: *cluster-client
    command: [run, topology-updater]
    environment:
      <<: *kubeconfig
      BERTH_NATS_URL: nats://topology-updater:${BERTH_NATS_PASSWORD_TOPOLOGY_UPDATER:-${BERTH_NATS_PASSWORD:-demo-only}}@nats:4222
      # The demo has VMs, but no KubeVirt to write their labels.
      BERTH_TSC_LABELS: ${BERTH_TSC_LABELS:-write}

  metrics-collector:
    <<: *cluster-client
    command: [run, metrics-collector]
    environment:
      <<: *kubeconfig
      BERTH_NATS_URL: nats://metrics-collector:${BERTH_NATS_PASSWORD_METRICS_COLLECTOR:-${BERTH_NATS_PASSWORD:-demo-only}}@nats:4222
      BERTH_USAGE_SOURCE: ${BERTH_USAGE_SOURCE:-auto}
      BERTH_PROMETHEUS_URL: ${BERTH_PROMETHEUS_URL:-}

  # It reads from Kubernetes only for extenders.
  scheduling-core:
    <<: *cluster-client
    command: [run, scheduling-core, --config, /etc/berth/scheduler.yaml]
    environment:
      <<: *kubeconfig
      BERTH_NATS_URL: nats://scheduling-core:${BERTH_NATS_PASSWORD_SCHEDULING_CORE:-${BERTH_NATS_PASSWORD:-demo-only}}@nats:4222
      BERTH_WAIT_FOR: topology-updater,metrics-collector
      BERTH_KUBERNETES_VERSION: ${BERTH_KUBERNETES_VERSION:-}
    configs: &scheduler-config
      - {source: scheduler, target: /etc/berth/scheduler.yaml}

  binder:
    <<: *cluster-client
    command: [run, binder, --config, /etc/berth/scheduler.yaml]
    environment:
      <<: *kubeconfig
      BERTH_NATS_URL: nats://binder:${BERTH_NATS_PASSWORD_BINDER:-${BERTH_NATS_PASSWORD:-demo-only}}@nats:4222
      BERTH_VOLCANO_STATUS: ${BERTH_VOLCANO_STATUS:-false}
    configs: *scheduler-config

  api:
    <<: *berth
    command: [run, api]
    environment:
      <<: *database-url
      BERTH_NATS_URL: nats://api:${BERTH_NATS_PASSWORD_API:-${BERTH_NATS_PASSWORD:-demo-only}}@nats:4222
      # The port is published on the host's loopback only.
      BERTH_ALLOW_ANONYMOUS: "true"
      BERTH_ALLOWED_HOSTS: api
    ports: ["127.0.0.1:${BERTH_PORT:-8420}:8420"]
    depends_on:
      scheduling-core: {condition: service_started}

  # For a host that is itself a node: docker compose --profile strategies up. See docs/strategies.md.
  strategy-agent:
    <<: *cluster-client
    profiles: [strategies]
    command: [run, strategy-agent, --data-dir, /var/lib/berth]
    environment:
      <<: *kubeconfig
      BERTH_NODE_NAME: ${BERTH_NODE_NAME:-unset}
      BERTH_PRIORITY_TYPE: ${BERTH_PRIORITY_TYPE:-int}
    # The host's PIDs, and its cgroup paths in full. Reading them takes no privilege.
    pid: host
    cgroup: host
    ports: ["127.0.0.1:${BERTH_AGENT_PORT:-8080}:8420"]
    volumes:
      - kubeconfig:/etc/berth/kube:ro
      - strategy-agent:/var/lib/berth
    depends_on:
      demo-cluster: {condition: service_healthy}

  # Real etcd, kube-apiserver and kube-controller-manager, fetched into a volume on the first start.
  demo-cluster:
    <<: *berth
    command: [run, demo-cluster, --data-dir, /var/lib/berth]
    environment:
      <<: *kubeconfig
      # For `docker compose exec demo-cluster kubectl`.
      KUBECONFIG: /var/lib/berth/kubeconfig
    networks:
      default:
        # The name in the API server's certificate.
        aliases: [kubernetes]
    volumes:
      - demo-cluster:/var/lib/berth
      - programs:/var/cache/berth
      - kubeconfig:/etc/berth/kube
    healthcheck:
      <<: *ready
      start_period: 20m

  # Simulated kubelets and a changing workload. No pod's containers run.
  demo-nodes:
    <<: *cluster-client
    command: [run, demo-nodes]
    environment: *kubeconfig

configs:
  scheduler:
    file: ${BERTH_CONFIG:-./deploy/scheduler.yaml}

volumes:
  nats:
  postgres:
  demo-cluster:
  programs:
  kubeconfig:
  strategy-agent:
