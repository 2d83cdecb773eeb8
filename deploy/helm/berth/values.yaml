# false: only judge other schedulers' placements, with no permission to write to Kubernetes.
# true: also place the pods whose schedulerName is a profile's.
bind: false

# Built from deploy/Dockerfile, and pushed to a registry of yours.
image:
  repository: berth
  tag: ""  # The chart's appVersion.
  digest: ""  # sha256:..., in place of the tag.
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""  # What each object's name begins with, in place of the release's name.
commonLabels: {}
commonAnnotations: {}
serviceAccount:
  annotations: {}

# The body of a KubeSchedulerConfiguration. A change takes effect without a restart.
config:
  profiles:
    - schedulerName: berth

# Gives Berth the new pods of each namespace with the label berth.dev/scheduler=PROFILE.
# It needs `bind`, and a cluster that serves MutatingAdmissionPolicy.
optIn:
  enabled: false

# Of each cluster-wide service. One leads, and the other stands by.
replicas: 2

# Who places Berth's own pods. It cannot be one of Berth's profiles.
schedulerName: default-scheduler

# From here to `services`, a value can also be set for one component: under services.NAME, nats,
# postgres, topologyScanner or strategyAgent. docs/chart.md says which applies where.
priorityClassName: ""
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}  # Replicas prefer different nodes, unless this has a podAntiAffinity.
topologySpreadConstraints: []  # One with no labelSelector spreads each component's own replicas.
podSecurityContext: {}  # Both are added to those of the `restricted` Pod Security Standard.
securityContext: {}

# For every service; OTEL_* variables, for example.
env: {}
extraEnv: []  # As in a container's `env`, so with valueFrom.
envFrom: []
extraVolumes: []
extraVolumeMounts: []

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

# Leaves runAsUser, runAsGroup and fsGroup to a cluster that assigns them, as OpenShift does.
omitUserIds: false

# Whose scores Berth gives, such as "1.36". Empty: the cluster's version at each install or upgrade.
kubernetesVersion: ""

retention: 30d  # Or forever.
tscLabels: auto  # Or write, or observe.
volcanoStatus: false  # Have the binder write the status of Volcano's PodGroups.

usage:
  # kubelet needs serving certificates that the cluster's authority signed.
  source: auto  # Or koordinator, metrics-api, kubelet or prometheus.
  prometheusUrl: ""

api:
  # tokenReview: callers need the ClusterRole berth-reader.
  # token: the key `api-token` of the Secret. anonymous: whoever can reach it.
  auth: tokenReview
  allowedHosts: []  # Names besides its Service's and those of `ingress`.
  tlsSecret: ""  # A kubernetes.io/tls Secret.

# The api's.
service:
  type: ClusterIP
  ipFamilyPolicy: ""  # PreferDualStack gives it an address of each family.
  ipFamilies: []
  loadBalancerSourceRanges: []
  labels: {}
  annotations: {}

# To the api and its web page.
ingress:
  enabled: false
  className: ""
  labels: {}
  annotations: {}
  hosts: []  # Such as [{host: berth.example.com}]. Each may have `paths`; the default is /.
  tls: []

# For the Prometheus Operator, whose custom resources must be installed.
serviceMonitor:
  enabled: false
  labels: {}
  annotations: {}
  interval: ""
  scrapeTimeout: ""
  relabelings: []
  metricRelabelings: []
  # With api.tlsSecret. By default its ca.crt is trusted, for the name berth-api.NAMESPACE.svc.
  tlsConfig: {}

# A Secret of yours, in place of the generated one. Its keys are listed in docs/chart.md.
# Needed wherever the chart is only rendered (Argo CD), or each rendering makes new passwords.
existingSecret: ""

nats:
  # Your own, as nats://HOST:PORT or tls://HOST:PORT. Empty runs one here.
  url: ""
  # Holds ca.crt. With the bundled server, also a tls.crt and tls.key for berth-nats.NAMESPACE.svc.
  tlsSecret: ""
  # Copies of each stream, and the number of bundled servers. Choose it before the first install.
  replicas: 1
  # Each namespace listed gets the user subscriber-NAMESPACE, who hears only its events.
  namespaceSubscribers: []
  image: nats:2.14-alpine
  # It must hold the feed and, for a moment, two logs.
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
