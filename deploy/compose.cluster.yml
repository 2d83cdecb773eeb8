# Points Berth at a real cluster, in place of the demo. Needs Compose 2.24.4 or newer.
#
#   docker compose -f docker-compose.yml -f deploy/compose.cluster.yml up
#
# The variables that it asks for are described in docs/running.md.

# A project of its own, so that the demo's volumes and this history never mix.
name: berth-cluster

x-cluster-client: &cluster-client
  # The kubeconfig's owner, since nobody else may read it.
  user: ${BERTH_UID:?set it to the output of id -u}
  volumes: !override
    - type: bind
      source: ${BERTH_KUBECONFIG:?set it to the absolute path of a self-contained kubeconfig}
      target: /etc/berth/kube/config
      read_only: true
  depends_on: !override
    recorder: {condition: service_healthy}

services:
  nats:
    environment:
      BERTH_NATS_PASSWORD: '"${BERTH_NATS_PASSWORD:?set it to a secret of letters and digits}"'
  postgres:
    environment:
      POSTGRES_PASSWORD: ${BERTH_POSTGRES_PASSWORD:?set it to a secret of letters and digits}
  node-watcher: *cluster-client
  topology-updater:
    <<: *cluster-client
    environment:
      BERTH_TSC_LABELS: ${BERTH_TSC_LABELS:-auto}
  metrics-collector: *cluster-client
  scheduling-core: *cluster-client
  binder: *cluster-client
  strategy-agent:
    user: ${BERTH_UID:?set it to the output of id -u}
    volumes: !override
      - {type: bind, source: "${BERTH_KUBECONFIG:?set it to the absolute path of a self-contained kubeconfig}", target: /etc/berth/kube/config, read_only: true}
      - {type: bind, source: "${BERTH_AGENT_DIR:-/var/lib/berth/strategy-agent}", target: /var/lib/berth}
    depends_on: !reset {}
  demo-cluster: !reset null
  demo-nodes: !reset null
