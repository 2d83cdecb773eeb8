# false: only judge other schedulers' placements, with no right to write to Kubernetes.
# true: also place the pods whose schedulerName is a profile's.
bind: false

# Built from deploy/Dockerfile, and pushed to a registry of yours.
image:
  repository: berth
  tag: ""  # The chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The body of a KubeSchedulerConfiguration. A change takes effect without a restart.
config:
  profiles:
    - schedulerName: berth

# Of each cluster-wide service. One leads, and the other stands by.
replicas: 2

# Who places Berth's own pods. It cannot be one of Berth's profiles.
schedulerName: default-scheduler
priorityClassName: ""
nodeSelector: {}
tolerations: []

# For every service; OTEL_* variables, for example.
env: {}

# Each also takes `replicas`. Every flag of `berth run SERVICE` has a BERTH_* variable for `env`.
services:
  node-watcher:
    env: {}
    resources: {requests: {cpu: 100m, memory: 256Mi}}
  topology-updater:
    env: {}
    resources: {requests: {cpu: 50m, memory: 256Mi}}
  metrics-collector:
    env: {}
    resources: {requests: {cpu: 50m, memory: 256Mi}}
  scheduling-core:
    env: {}
    resources: {requests: {cpu: 500m, memory: 512Mi}}
  binder:
    env: {}
    resources: {requests: {cpu: 200m, memory: 256Mi}}
  recorder:
    env: {}
    resources: {requests: {cpu: 100m, memory: 256Mi}}
  api:
    env: {}
    resources: {requests: {cpu: 100m, memory: 512Mi}}

retention: 30d  # Or forever.
tscLabels: auto  # Or write, or observe.

usage:
  # kubelet needs serving certificates that the cluster's authority signed.
  source: auto  # Or koordinator, metrics-api, kubelet or prometheus.
  prometheusUrl: ""

api:
  # tokenReview: callers need the ClusterRole berth-reader.
  # token: the key `api-token` of the Secret. anonymous: whoever can reach it.
  auth: tokenReview
  allowedHosts: []  # Names besides its Service's, such as an Ingress's.
  tlsSecret: ""  # A kubernetes.io/tls Secret.

# A Secret of yours, in place of the generated one. Its keys are listed in docs/operations.md.
# Needed wherever the chart is only rendered (Argo CD), or each rendering makes new passwords.
existingSecret: ""

nats:
  # Your own, as nats://HOST:PORT or tls://HOST:PORT. Empty runs one here.
  url: ""
  # Holds ca.crt. With the bundled server, also a tls.crt and tls.key for berth-nats.NAMESPACE.svc.
  tlsSecret: ""
  # Copies of each stream, and the number of bundled servers. Choose it before the first install.
  replicas: 1
  image: nats:2.14-alpine
  # NATS reserves room for the feed and for up to two logs, out of 3/4 of what is free.
  storage: {size: 8Gi, className: ""}
  resources: {requests: {cpu: 100m, memory: 256Mi}}

postgres:
  # Your own, as postgresql://USER@HOST:PORT/DATABASE with no password. Empty runs one here.
  url: ""
  # Holds the ca.crt of your own server, whose certificate and name are then checked.
  tlsSecret: ""
  image: postgres:18
  storage: {size: 20Gi, className: ""}
  resources: {requests: {cpu: 200m, memory: 512Mi}}

# Publishes each node's NUMA zones. Leave it off where node-feature-discovery does that.
topologyScanner:
  enabled: false
  kubeletDir: /var/lib/kubelet
  # Folders there that it must not see: pods' volumes, and keys. It cannot start if one is missing.
  hide: [pods, plugins, pki]
  nodeSelector: {}
  env: {}
  resources: {requests: {cpu: 10m, memory: 128Mi}}

# Serves Gthulhu on each node's loopback.
strategyAgent:
  enabled: false
  port: 8080
  priorityType: int  # bool before Gthulhu 0.6.0.
  dataDir: /var/lib/berth/strategy-agent
  nodeSelector: {}
  env: {}
  resources: {requests: {cpu: 20m, memory: 128Mi}}

flowSchema:
  enabled: true
  priorityLevel: workload-high  # kube-scheduler's.

# Lists of NetworkPolicy peers. Berth's own pods are always let in where they need to be.
networkPolicy:
  enabled: true
  apiFrom: [{namespaceSelector: {}}]  # Also for the api's metrics, which share its port.
  metricsFrom: [{namespaceSelector: {}}]
  subscribersFrom: []
  databaseFrom: []
