# Every field of the model is set in at least one of these.
kind: Node
metadata:
  name: n1
  labels: {zone: a, odd: "null", number: "010"}
  annotations: {node.koordinator.sh/raw-allocatable: '{"cpu": "4"}', karpenter.sh/do-not-disrupt: "true"}
spec: {unschedulable: true, taints: [{key: k, value: v, effect: NoSchedule}, {key: j, effect: NoExecute}]}
status:
  allocatable: {cpu: 3500m, memory: 1000001, pods: 110, hugepages-2Mi: 1Gi, nvidia.com/gpu: 1024}
  images: [{names: [a, "a:1"], sizeBytes: 5}]
  declaredFeatures: [VolumeBindMountOptions]
---
kind: Pod
metadata: {name: newer, annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}}
spec:
  schedulingGroup: {podGroupName: trainers}
  hostNetwork: true
  hostUsers: false
  tolerations: [{key: sla, operator: Gt, value: "900"}]
  volumes:
  - {name: weights, image: {reference: "weights:2"}}
  - {name: scratch, emptyDir: {}}
  - {name: logs, hostPath: {path: /var/log}}
  containers:
  - image: a
    restartPolicyRules: [{action: RestartAllContainers}]
    volumeMounts: [{name: weights, bindMountOptions: [nosuid]}]
---
kind: Pod
metadata: {name: in-a-workload}
spec: {workloadRef: {name: job, podGroup: workers, podGroupReplicaKey: "0"}, containers: [{image: a}]}
---
kind: Pod
metadata:
  name: rules
  generation: 3
  creationTimestamp: 2026-01-01T00:00:00Z
  labels: {app: web}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, controller: true}]
spec:
  schedulerName: berth
  priority: -4
  priorityClassName: low
  activeDeadlineSeconds: 60
  preemptionPolicy: Never
  schedulingGates: [{name: wait}]
  resourceClaims: [{name: gpu}]
  resources: {requests: {cpu: 2}}
  containers:
  - {image: a, ports: [{hostPort: 80}, {hostPort: 53, protocol: UDP, hostIP: 10.0.0.1}]}
  tolerations: [{key: k, value: v, effect: NoSchedule}, {operator: Exists}]
  nodeSelector: {zone: a, disk: ""}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - {}
        - matchExpressions: [{key: number, operator: Gt, values: ["3"]}]
          matchFields: [{key: metadata.name, operator: In, values: [n1]}]
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 5, preference: {matchExpressions: [{key: zone, operator: Exists}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: zone, labelSelector: {}, namespaceSelector: {}}
      - {topologyKey: zone}
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 3, podAffinityTerm: {topologyKey: zone, namespaces: [b, a], labelSelector: {}}}
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: zone
        labelSelector: {matchLabels: {b: x}, matchExpressions: [{key: a, operator: In, values: [y]}]}
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 7, podAffinityTerm: {topologyKey: zone, labelSelector: {matchLabels: {app: web}}}}
  topologySpreadConstraints:
  - {topologyKey: zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - topologyKey: zone
    maxSkew: 2
    whenUnsatisfiable: DoNotSchedule
    labelSelector: {}
    matchLabelKeys: [app]
    minDomains: 3
    nodeAffinityPolicy: Ignore
    nodeTaintsPolicy: Honor
---
kind: Pod
metadata: {name: disks, deletionTimestamp: 2026-01-01T00:00:00Z}
spec:
  nodeName: n1
  containers: [{image: a, resources: {limits: {cpu: 1}}}]
  volumes:
  - {name: a, persistentVolumeClaim: {claimName: bound}}
  - {name: b, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: zonal}}}}
  - {name: c, awsElasticBlockStore: {volumeID: "aws://zone/vol-1"}}
  - {name: d, gcePersistentDisk: {pdName: pd, readOnly: true}}
  - {name: e, iscsi: {iqn: "iqn.x:y", readOnly: true}}
  - {name: f, rbd: {monitors: ["m1:1", "m2:1"], image: i}}
  - {name: g, azureDisk: {diskURI: /subscriptions/s/disks/d}}
  - {name: h, cinder: {volumeID: c}}
  - {name: i, portworxVolume: {volumeID: p}}
status:
  phase: Running
  startTime: 2026-01-01T00:00:00Z
  conditions: [{type: Ready, status: "False"}]
  extendedResourceClaimStatus: {resourceClaimName: extended}
---
kind: Pod
metadata:
  name: refused
  annotations:
    berth.dev/decision: 01a5d3ae-7e44-7b40-b261-5786825d5e40
    scheduling.koordinator.sh/load-estimated-seconds-after-initialized: "60"
spec:
  nodeName: n1
  overhead: {cpu: 250m}
  initContainers:
  - {image: a, resources: {limits: {cpu: 8, memory: 1Gi}}}
  - {image: a, restartPolicy: Always, resources: {limits: {cpu: 200m, memory: 1Gi}}}
  containers: [{image: a, resources: {limits: {cpu: 4, memory: 1Gi, nvidia.com/gpu: 1}}}]
status:
  phase: Failed
  reason: TopologyAffinityError
  message: "Pod was rejected: no zone has room"
  conditions:
  - {type: PodScheduled, status: "True", lastTransitionTime: 2026-01-01T00:00:00Z}
  - {type: Initialized, status: "True", lastTransitionTime: 2026-01-01T00:00:01Z}
---
kind: Pod
metadata: {name: nominee}
spec: {containers: [{image: a}]}
status:
  nominatedNodeName: n1
  conditions:
  - {type: PodScheduled, status: "False", reason: Unschedulable, message: no room, lastTransitionTime: 2026-01-01T00:00:00Z}
---
kind: Pod
metadata: {name: stuck}
spec: {nodeName: n1, containers: [{image: a}]}
status:
  conditions: [{type: DisruptionTarget, status: "True", reason: PreemptionByScheduler}]
  containerStatuses: [{name: app, state: {waiting: {reason: ErrImagePull, message: not found}}}]
---
kind: Deployment
metadata: {name: refused}
spec:
  selector: {matchLabels: {app: refused}}
  template: {spec: {containers: [{image: a, resources: {limits: {cpu: 1}}}]}}
status:
  conditions: [{type: ReplicaFailure, status: "True", reason: FailedCreate, message: over quota}]
---
kind: Job
metadata: {name: held}
spec: {suspend: true, template: {spec: {containers: [{image: a, resources: {limits: {cpu: 1}}}]}}}
---
{kind: Namespace, metadata: {name: default, labels: {team: a}}}
---
{kind: Service, metadata: {name: web}, spec: {selector: {app: web}}}
---
{kind: Service, metadata: {name: external}}
---
kind: ReplicationController
metadata: {name: old}
spec: {replicas: 1, selector: {app: old}, template: {spec: {containers: [{image: a}]}}}
---
kind: ReplicaSet
metadata: {name: web}
spec: {replicas: 2, selector: {matchLabels: {app: web}}, template: {spec: {containers: [{image: a}]}}}
status: {conditions: [{type: ReplicaFailure, status: "True", reason: FailedCreate}]}
---
kind: StatefulSet
metadata: {name: db}
spec: {replicas: 1, selector: {matchLabels: {app: db}}, template: {spec: {containers: [{image: a, resources: {limits: {cpu: 1}}}]}}}
---
kind: PodDisruptionBudget
metadata: {name: web}
spec: {selector: {matchLabels: {app: web}}, unhealthyPodEvictionPolicy: AlwaysAllow}
status: {disruptionsAllowed: 2, desiredHealthy: 1, disruptedPods: {rules: 2026-01-01T00:00:00Z}}
---
{kind: PodDisruptionBudget, metadata: {name: strict}, spec: {selector: {}, minAvailable: 9}}
---
{kind: PriorityClass, metadata: {name: low}, value: -4, preemptionPolicy: Never}
---
{kind: PriorityClass, metadata: {name: usual}, value: 0, globalDefault: true}
---
kind: RuntimeClass
metadata: {name: sandbox}
overhead: {podFixed: {cpu: 250m}}
scheduling: {nodeSelector: {sandbox: "yes"}, tolerations: [{key: sandbox, operator: Exists}]}
---
kind: LimitRange
metadata: {name: bounds, namespace: limited}
spec:
  limits:
  - {type: Container, min: {cpu: 10m}, max: {memory: 1Gi}, maxLimitRequestRatio: {cpu: 2.5}}
  - {type: Pod, max: {cpu: 4}}
---
kind: ResourceQuota
metadata: {name: team, namespace: limited}
spec:
  hard: {requests.cpu: 1500m, limits.memory: 2Gi, pods: 10}
  scopes: [NotBestEffort]
  scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [low]}]}
---
kind: HorizontalPodAutoscaler
metadata: {name: api, namespace: limited}
spec: {scaleTargetRef: {kind: Deployment, name: api}, minReplicas: 3}
---
kind: DaemonSet
metadata: {name: agent, namespace: limited}
spec:
  template:
    metadata: {labels: {app: agent}}
    spec:
      hostNetwork: true
      runtimeClassName: sandbox
      nodeSelector: {zone: none}
      initContainers: [{image: a, resources: {requests: {memory: 1Gi}}}]
      containers:
      - {image: a, ports: [{containerPort: 9100}], resources: {limits: {cpu: 100m}}}
      - {image: b}
---
kind: PersistentVolumeClaim
metadata: {name: bound}
spec:
  volumeName: csi
  accessModes: [ReadWriteOnce]
  volumeMode: Block
  volumeAttributesClassName: fast
  resources: {requests: {storage: 1Gi}}
---
kind: PersistentVolumeClaim
metadata:
  name: waiting
  creationTimestamp: 2026-01-01T00:00:00Z
  deletionTimestamp: 2026-01-01T00:00:00Z
  annotations: {volume.kubernetes.io/selected-node: n1}
spec: {storageClassName: plain, selector: {matchLabels: {a: b}}}
status: {phase: Lost}
---
kind: PersistentVolume
metadata: {name: csi}
spec:
  capacity: {storage: 2Gi}
  accessModes: [ReadWriteOnce]
  volumeMode: Block
  volumeAttributesClassName: fast
  csi: {driver: d, volumeHandle: h}
  nodeAffinity:
    required:
      nodeSelectorTerms:
      - matchExpressions: [{key: zone, operator: In, values: [a, b]}]
      - matchFields: [{key: metadata.name, operator: In, values: [n1]}]
---
kind: PersistentVolume
metadata:
  name: in-tree
  deletionTimestamp: 2026-01-01T00:00:00Z
  labels: {topology.kubernetes.io/zone: eu-a__eu-b}
spec: {storageClassName: plain, gcePersistentDisk: {pdName: pd}}
---
{kind: PersistentVolume, metadata: {name: nowhere}, spec: {nodeAffinity: {required: {}}}}
---
kind: StorageClass
metadata: {name: zonal}
provisioner: kubernetes.io/aws-ebs
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
---
{kind: StorageClass, metadata: {name: plain}, provisioner: d}
---
{kind: StorageClass, metadata: {name: nowhere}, provisioner: d, allowedTopologies: [{}]}
---
kind: CSINode
metadata: {name: n1, annotations: {storage.alpha.kubernetes.io/migrated-plugins: "a,b"}}
spec: {drivers: [{name: d, allocatable: {count: 0}}, {name: e}]}
---
{kind: CSIDriver, metadata: {name: d}, spec: {storageCapacity: true, preventPodSchedulingIfMissing: true}}
---
{kind: CSIStorageCapacity, metadata: {name: c}, storageClassName: zonal, nodeTopology: {}, capacity: 1Ti}
---
{kind: CSIStorageCapacity, metadata: {name: nowhere}, storageClassName: zonal, maximumVolumeSize: 1Gi}
---
kind: VolumeAttachment
metadata: {name: a}
spec: {nodeName: n1, attacher: d, source: {persistentVolumeName: csi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: no-selector}
spec: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: empty-selector}
spec: {selector: {}}
---
apiVersion: kubevirt.io/v1
kind: VirtualMachineInstance
metadata: {name: windows, namespace: shop}
spec:
  domain:
    cpu: {features: [{name: invtsc, policy: require}]}
    features: {hyperv: {reenlightenment: {enabled: true}}}
  nodeSelector: {zone: a}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: Exists}]}]
  tolerations: [{key: vms, operator: Exists}]
  architecture: amd64
status:
  phase: Running
  nodeName: n1
  topologyHints: {tscFrequency: 2400000000}
  conditions: [{type: LiveMigratable, status: "False", reason: DisksNotLiveMigratable}]
---
apiVersion: kubevirt.io/v1
kind: KubeVirt
metadata: {name: kubevirt, namespace: kubevirt}
spec: {configuration: {developerConfiguration: {minimumClusterTSCFrequency: 2000000000}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: berth-strategies, namespace: kube-system}
data:
  strategies.yaml: |
    - {name: web, priority: 2, execution_time: 7, selectors: [{key: app, value: "1.10"}], command_regex: ^a$}
---
apiVersion: slo.koordinator.sh/v1alpha1
kind: NodeMetric
metadata: {name: n1, annotations: {berth.dev/abridged: "true"}}
spec: {metricCollectPolicy: {reportIntervalSeconds: 30}}
status:
  updateTime: "2026-01-01T00:00:00Z"
  nodeMetric:
    nodeUsage: {resources: {cpu: 150m, memory: 100Mi}}
    systemUsage: {resources: {cpu: 50m}}
    aggregatedNodeUsages: [{duration: 5m0s, usage: {p95: {resources: {cpu: 200m}}}}]
  podsMetric:
    - {namespace: shop, name: web, priority: koord-prod, podUsage: {resources: {cpu: 70m}}}
    - {namespace: shop, name: unmeasured}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata:
  name: two-sockets
  managedFields: [{time: "2026-01-01T00:00:00Z"}]
  annotations: {berth.dev/pod-zones: '{"default/a":{"node-0":{"cpu":"4"}},"kube-system/b":{}}'}
attributes:
- {name: topologyManagerPolicy, value: restricted}
- {name: topologyManagerScope, value: pod}
- {name: topologyManagerMaxNUMANodes, value: "16"}
- {name: nodeTopologyPodsFingerprint, value: pfp0v001946bb722063b6bab}
- {name: nodeTopologyPodsFingerprintMethod, value: with-exclusive-resources}
zones:
- name: node-0
  type: Node
  costs: [{name: node-0, value: 10}, {name: node-1, value: 21}]
  resources: [{name: cpu, capacity: "8", allocatable: "7", available: "3"}]
- name: node-1
  type: Node
  resources: [{name: memory, capacity: 8Gi, allocatable: 7Gi, available: 7Gi}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu, creationTimestamp: 2026-01-01T00:00:00Z}
spec:
  selectors: [{cel: {expression: device.driver == 'gpu.example.com'}}]
  config: [{opaque: {driver: gpu.example.com, parameters: {mode: fast}}}]
  extendedResourceName: example.com/accelerator
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: rack}
spec:
  driver: gpu.example.com
  pool: {name: rack, generation: 2, resourceSliceCount: 2}
  perDeviceNodeSelection: true
  sharedCounters: [{name: card, counters: {memory: {value: 80Gi}}}]
  devices:
  - name: g0
    nodeName: n1
    attributes: {numa: {int: 0}, ecc: {bool: false}, model: {string: a}, a.b/cuda: {version: 8.0.0}}
    capacity:
      memory: {value: 80Gi, requestPolicy: {default: 1Gi, validRange: {min: 1Gi, max: 8Gi, step: 1Gi}}}
      lanes: {value: "8", requestPolicy: {default: "1", validValues: ["1", "4"]}}
    allowMultipleAllocations: true
    consumesCounters: [{counterSet: card, counters: {memory: {value: 40Gi}}}]
    taints: [{key: worn, value: fan, effect: NoSchedule}]
    bindsToNode: true
    bindingConditions: [Attached]
    bindingFailureConditions: [Stuck]
  - {name: g1, allNodes: true}
  - name: g2
    nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: Exists}]}]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: n1}
spec: {driver: gpu.example.com, pool: {name: n1}, nodeName: n1, devices: [{name: g0}]}
---
apiVersion: resource.k8s.io/v1
kind: DeviceTaintRule
metadata: {name: repair}
spec:
  deviceSelector: {driver: gpu.example.com, pool: rack, device: g1}
  taint: {key: repair, value: today, effect: NoExecute}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: gpu
  deletionTimestamp: 2026-01-01T00:00:00Z
  ownerReferences: [{kind: Pod, uid: owner, controller: true}]
spec:
  devices:
    requests:
    - name: a
      exactly:
        deviceClassName: gpu
        selectors: [{cel: {expression: "true"}}]
        count: 2
        adminAccess: true
        tolerations: [{key: worn, value: fan, effect: NoExecute, tolerationSeconds: 0}]
        capacity: {requests: {memory: 2Gi}}
    - {name: b, firstAvailable: [{name: all, deviceClassName: gpu, allocationMode: All}]}
    constraints: [{distinctAttribute: a.b/cuda, requests: [a]}, {matchAttribute: a.b/cuda}]
status:
  allocation:
    allocationTimestamp: 2026-01-01T00:00:00Z
    nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [n1]}]}]}
    devices:
      results:
      - request: a
        driver: gpu.example.com
        pool: rack
        device: g0
        adminAccess: true
        shareID: 01a5d3ae-7e44-7b40-b261-5786825d5e40
        consumedCapacity: {memory: 2Gi}
        tolerations: [{operator: Exists}]
        bindingConditions: [Attached]
        bindingFailureConditions: [Stuck]
  reservedFor: [{resource: jobs, name: a, uid: owner}]
  devices: [{driver: gpu.example.com, pool: rack, device: g0, conditions: [{type: Attached, status: "True"}]}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: one-gpu}
spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu}}]}}}
---
kind: Pod
metadata:
  name: in-a-volcano-gang
  annotations:
    scheduling.k8s.io/group-name: volcano
    volcano.sh/task-spec: worker
    berth.dev/topology-required: example.com/block
    berth.dev/topology-preferred: example.com/rack
spec: {containers: [{image: a}]}
---
kind: Pod
metadata:
  name: in-a-koordinator-gang
  annotations:
    gang.scheduling.koordinator.sh/name: koordinator
    gang.scheduling.koordinator.sh/min-available: "2"
    gang.scheduling.koordinator.sh/groups: '["default/other"]'
spec: {containers: [{image: a}]}
---
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata:
  name: trainers
  annotations: {berth.dev/topology-preferred: example.com/rack}
  ownerReferences: [{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, name: js, controller: true}]
spec:
  schedulingPolicy: {gang: {minCount: 4}}
  schedulingConstraints: {topology: [{key: example.com/block}]}
  disruptionMode: {all: {}}
  priority: 7
  priorityClassName: training
  preemptionPolicy: Never
  parentCompositePodGroupName: everything
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: trainers}
spec: {minMember: 2, minResources: {cpu: "3", memory: 1Gi}}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: volcano}
spec: {minMember: 3, minTaskMember: {worker: 2}, queue: research, networkTopology: {mode: hard}}
status: {phase: Inqueue}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata:
  name: job-train-1a2b3
  ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train}]
spec:
  queueName: research
  active: false
  podSets:
  - name: main
    count: 2
    topologyRequest: {required: example.com/rack}
    template: {spec: {containers: [{image: a, resources: {limits: {cpu: "1"}}}]}}
status:
  admission: {clusterQueue: gpus}
  admissionChecks: [{name: provisioning, state: Pending, message: asked}]
  conditions:
  - {type: QuotaReserved, status: "False", reason: Pending, message: none, lastTransitionTime: 2026-01-01T00:00:00Z}
  - {type: Evicted, status: "True", reason: Preempted}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: research}
spec: {clusterQueue: gpus}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: gpus}
spec:
  cohortName: everyone
  resourceGroups:
  - flavors: [{name: plain, resources: [{name: cpu, nominalQuota: 9}]}]
  - flavors: [{name: a100, resources: [{name: nvidia.com/gpu, nominalQuota: 8}]}]
status:
  flavorsReservation: [{name: a100, resources: [{name: nvidia.com/gpu, total: 10, borrowed: 2}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: a100}
spec: {nodeLabels: {gpu: a100}, tolerations: [{key: gpu, operator: Exists}]}
---
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata: {name: no-minimum}
spec: {schedulingPolicy: {basic: {}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: Workload
metadata: {name: done}
status: {conditions: [{type: Admitted, status: "True"}, {type: Finished, status: "True"}]}
