"""The fields of a Pod that scheduling reads."""

from datetime import datetime
from typing import Literal, TypedDict

from msgspec import field

from berth.kinds.in_tree_volumes import DiskSources
from berth.kinds.meta import Metadata, Wire, WireObject
from berth.kinds.selectors import LabelSelector, NodeAffinity
from berth.model import pod as model

_Annotations = TypedDict(
    "_Annotations",
    {
        "berth.dev/decision": str,
        "scheduling.koordinator.sh/load-estimated-scaling-factors": str,
        "scheduling.koordinator.sh/load-estimated-seconds-after-pod-scheduled": str,
        "scheduling.koordinator.sh/load-estimated-seconds-after-initialized": str,
        "berth.dev/topology-required": str,
        "berth.dev/topology-preferred": str,
        "scheduling.k8s.io/group-name": str,
        "volcano.sh/task-spec": str,
        "gang.scheduling.koordinator.sh/name": str,
        "gang.scheduling.koordinator.sh/min-available": str,
        "gang.scheduling.koordinator.sh/groups": str,
        "gang.scheduling.koordinator.sh/network-topology-spec": str,
        "kueue.x-k8s.io/workload": str,
        "cluster-autoscaler.kubernetes.io/safe-to-evict": str,
        "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": str,
        "karpenter.sh/do-not-disrupt": str,
        "karpenter.sh/do-not-evict": str,
    },
    total=False,
)


class PodMetadata(Metadata):
    annotations: _Annotations = {}


class Present(Wire):
    """An object of which only the presence matters."""


class Requirements(Wire):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Port(Wire):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


class RestartRule(Wire):
    action: str = ""


class VolumeMount(Wire):
    bind_mount_options: list[str] | None = None


class EphemeralContainer(Wire):
    volume_mounts: list[VolumeMount] = []


class Container(Wire):
    name: str = ""
    image: str = ""
    resources: Requirements = field(default_factory=Requirements)
    ports: list[Port] = []
    restart_policy: str = ""
    restart_policy_rules: list[RestartRule] = []
    volume_mounts: list[VolumeMount] = []

    @property
    def is_sidecar(self) -> bool:
        return self.restart_policy == "Always"


class Toleration(Wire):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    def read(self) -> model.Toleration:
        return model.Toleration(self.key, self.operator or "Equal", self.value, self.effect)


class PodAffinityTerm(Wire):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None


class WeightedPodAffinityTerm(Wire):
    weight: int
    pod_affinity_term: PodAffinityTerm


class WirePodAffinity(Wire):
    required: list[PodAffinityTerm] = field(
        default=[], name="requiredDuringSchedulingIgnoredDuringExecution"
    )
    preferred: list[WeightedPodAffinityTerm] = field(
        default=[], name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: WirePodAffinity = field(default_factory=WirePodAffinity)
    pod_anti_affinity: WirePodAffinity = field(default_factory=WirePodAffinity)


class SpreadConstraint(Wire):
    max_skew: int
    topology_key: str
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    min_domains: int = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"


class ClaimSource(Wire):
    claim_name: str


class ImageSource(Wire):
    reference: str = ""


class EmptyDir(Wire):
    medium: str = ""


class Volume(DiskSources):
    """The sources that affect where a pod runs, or whether it may be moved."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    image: ImageSource | None = None
    empty_dir: EmptyDir | None = None
    host_path: Present | None = None


class Gate(Wire):
    name: str


class ResourceClaimEntry(Wire):
    """In the spec, and without the template in the status."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class ExtendedResourceClaimStatus(Wire):
    resource_claim_name: str = ""


class SchedulingGroup(Wire):
    pod_group_name: str = ""


class WorkloadRef(Wire):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodSpec(Wire):
    scheduler_name: str = ""
    node_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    preemption_policy: str = ""
    scheduling_gates: list[Gate] = []
    containers: list[Container] = []
    init_containers: list[Container] = []
    ephemeral_containers: list[EphemeralContainer] = []
    host_network: bool = False
    host_users: bool | None = None
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadRef | None = None
    resources: Requirements = field(default_factory=Requirements)
    overhead: dict[str, str] = {}
    tolerations: list[Toleration] = []
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    topology_spread_constraints: list[SpreadConstraint] = []
    volumes: list[Volume] = []
    resource_claims: list[ResourceClaimEntry] = []


class Waiting(Wire):
    reason: str = ""
    message: str = ""


class ContainerState(Wire):
    waiting: Waiting | None = None


class ContainerStatus(Wire):
    name: str = ""
    state: ContainerState | None = None
    ready: bool = False
    restart_count: int = 0
    resources: Requirements | None = None
    allocated_resources: dict[str, str] = {}


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class MappedResource(Wire):
    name: str = ""
    quantity: str = "0"


class ClaimOverhead(Wire):
    name: str = ""
    per_pod: str = "0"
    per_container: str = "0"


class AllocatableClaim(Wire):
    """The cpu and memory that a ResourceClaim takes. 1.36 has `resources`, and 1.37 the rest."""

    resources: dict[str, str] = {}
    containers: list[str] = []
    mapping: list[MappedResource] = []
    overhead: list[ClaimOverhead] = []


class PodStatus(Wire):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    qos_class: Literal["", "Guaranteed", "Burstable", "BestEffort"] = ""
    start_time: datetime | None = None
    nominated_node_name: str = ""
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    resource_claim_statuses: list[ResourceClaimEntry] = []
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None
    resources: Requirements | None = None
    allocated_resources: dict[str, str] = {}
    node_allocatable_resource_claim_statuses: list[AllocatableClaim] = []


class WirePod(WireObject):
    metadata: PodMetadata = field(default_factory=PodMetadata)
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)
