"""A pod."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from berth.model.base import NamespacedObject, Value
from berth.model.devices import PodResourceClaim
from berth.model.node import Taint
from berth.model.quantity import Resources
from berth.model.selectors import NodeAffinity, Selector, parse_int64
from berth.model.status import PodStatus
from berth.model.storage import ClaimUse, Disk

ANY_ADDRESS = "0.0.0.0"
DECISION_ANNOTATION = "berth.dev/decision"

Role = Literal["init", "sidecar", "app"]
Qos = Literal["Guaranteed", "Burstable", "BestEffort"]


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and self._accepts(taint.value)
        )

    def _accepts(self, value: str) -> bool:
        if self.operator == "Equal":
            return value == self.value
        if self.operator in ("Gt", "Lt"):
            number, bound = _plain_integer(value), _plain_integer(self.value)
            if number is None or bound is None:
                return False
            return number > bound if self.operator == "Gt" else number < bound
        return self.operator == "Exists"  # An unknown operator tolerates nothing.


def _plain_integer(text: str) -> int | None:
    """None for a number with a plus sign or a leading zero, and for `-0`."""
    number = parse_int64(text)
    return number if str(number) == text else None


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


class HostPort(Value, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS


class PodTerm(Value, frozen=True, cache_hash=True):
    """The pods that an affinity term is about, and the label that defines "near"."""

    topology_key: str
    selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None
    weight: int = 0
    """Only in preferred terms, where it is negative for anti-affinity."""


class PodAffinity(Value, frozen=True, cache_hash=True):
    near: tuple[PodTerm, ...] = ()
    away_from: tuple[PodTerm, ...] = ()
    preferred: tuple[PodTerm, ...] = ()


class Spread(Value, frozen=True):
    topology_key: str
    max_skew: int
    hard: bool
    selector: Selector | None = None
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class Owner(Value, frozen=True):
    api_version: str
    kind: str
    name: str


class Container(Value, frozen=True):
    requests: Resources = {}
    role: Role = "app"


class KubeletRejection(Value, frozen=True):
    """Why a kubelet refused to admit the pod, such as TopologyAffinityError or OutOfcpu."""

    reason: str
    message: str = ""
    decision_id: str | None = None
    """None if Berth did not place the pod."""


class Membership(Value, frozen=True, cache_hash=True):
    """The gang that a pod names, and what the pod's annotations say of it."""

    name: str
    kind: str = ""
    """Of the group's object. Empty for Koordinator's annotations, which need none."""
    minimum: str = ""
    """Koordinator's `min-available`, as written."""
    task: str = ""
    topology_required: str = ""
    topology_preferred: str = ""
    within: tuple[tuple[str, str], ...] = ()
    """Only while its gang is being tried: the node labels and values that it is confined to."""


class Pod(NamespacedObject, frozen=True):
    uid: str
    scheduler: str = "default-scheduler"
    node: str | None = None
    phase: str = "Pending"
    terminating: bool = False
    created: datetime | None = None
    started: datetime | None = None
    scheduled: datetime | None = None
    """In the engine's table, a pod that only has a reservation has that decision's time."""
    initialized: datetime | None = None
    rejected: KubeletRejection | None = None
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    """Only those that a plugin reads."""
    controller: Owner | None = None
    priority: int = 0
    may_preempt: bool = True
    gates: tuple[str, ...] = ()

    requests: Resources = {}
    padded_requests: Resources = {}
    """Cpu and memory where they differ once containers that name none count 100m and 200Mi."""
    container_requests: Resources | None = None
    """Padded requests with the pod-level ones left out; None if the pod has none of those."""
    limits: Resources = {}
    """Summed as requests are. Only cpu, memory and names under `kubernetes.io/`."""
    qos: Qos = "Burstable"
    containers: tuple[Container, ...] = ()
    """Stored only where `each_container` cannot be derived from the other fields."""

    host_ports: tuple[HostPort, ...] = ()
    images: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    node_selector: Selector = ()
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    spread: tuple[Spread, ...] = ()
    claims: tuple[ClaimUse, ...] = ()
    disks: tuple[Disk, ...] = ()

    unsupported: tuple[str, ...] = ()
    """Fields that hold a hard constraint which Berth cannot evaluate, or that are past a limit."""
    unreadable: str | None = None
    """Why the object could not be read. Such a pod is never placed, and closes a node it is on."""

    priority_class: str = ""
    has_deadline: bool = False
    """It sets `activeDeadlineSeconds`. This and its priority class decide which quotas count it."""
    unready: bool = False
    """It runs, but is not Ready, which changes what a disruption budget says of it."""
    status: PodStatus | None = None
    """None for a pod that is simply new, starting or running."""

    resource_claims: tuple[PodResourceClaim, ...] = ()
    extended_resource_claim: str = ""
    """The ResourceClaim that a scheduler made for its extended resources."""
    required_features: tuple[str, ...] = ()
    """What a node must have among its `declared_features`."""
    volume_images: tuple[str, ...] = ()
    """The reference of each volume that is an image."""
    group: str = ""
    """Only in a pod that is held for 1.35's `workloadRef`: WORKLOAD/GROUP[/REPLICA]."""
    gang: Membership | None = None

    empty_dirs: tuple[str, ...] = ()
    """The names of its emptyDir volumes, other than those in memory."""
    host_paths: tuple[str, ...] = ()
    """The names of its hostPath volumes, and never their paths."""
    eviction_annotations: dict[str, str] = {}
    """Those of `model/eviction.py`. No decision depends on these three fields."""

    @property
    def key(self) -> str:
        """The UID: a pod recreated under its name is another pod."""
        return self.uid

    @property
    def each_container(self) -> tuple[Container, ...]:
        """In starting order. Accurate only for a pod that is Guaranteed or requests a device."""
        return self.containers or (Container(self.requests),)

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def awaits_node(self) -> bool:
        return self.node is None and not self.terminating and not self.finished


def full_name(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.name}"
