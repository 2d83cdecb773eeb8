"""Every kind of object that the log can hold, and the structs of the small kinds."""

from berth.model.base import ClusterObject, NamespacedObject, Value
from berth.model.devices import DeviceObject
from berth.model.gang import GroupObject
from berth.model.kueue import KueueObject
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.policies import PolicyObject
from berth.model.quantity import Resources
from berth.model.selectors import Selector, selects
from berth.model.status import Condition
from berth.model.storage import StorageObject
from berth.model.strategy import ConfigMap
from berth.model.topology import NodeResourceTopology
from berth.model.usage import NodeMetric
from berth.model.vm import KubeVirt, VirtualMachineInstance


class Namespace(ClusterObject, frozen=True):
    labels: dict[str, str] = {}


class PodSet(NamespacedObject, frozen=True):
    """The base of the kinds that select pods in their own namespace."""

    selector: Selector = ()


class Service(PodSet, frozen=True):
    pass


class PodAmounts(Value, frozen=True):
    """What one pod of a template would count against a quota, before any defaults."""

    requests: Resources = {}
    limits: Resources = {}


class ReplicaSet(PodSet, frozen=True):
    replicas: int | None = None
    """How many pods it wants now. None if that was not recorded."""
    failure: Condition | None = None
    """Why it cannot create a pod."""
    deployment: str | None = None


class Deployment(NamespacedObject, frozen=True):
    replicas: int | None = None
    template: PodAmounts | None = None
    failure: Condition | None = None


class StatefulSet(PodSet, frozen=True):
    replicas: int | None = None
    template: PodAmounts | None = None


class Job(NamespacedObject, frozen=True):
    replicas: int | None = None
    """How many pods it wants at once, now or when it is resumed."""
    template: PodAmounts | None = None
    suspended: bool = False


Controller = Deployment | ReplicaSet | StatefulSet | Job
"""The kinds that `why` can explain even when they have no pod."""


class ReplicationController(PodSet, frozen=True):
    pass


class PodDisruptionBudget(PodSet, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: tuple[str, ...] = ()
    """Names of pods whose eviction is already counted."""
    selects_none: bool = False
    """It has no selector at all. An empty one selects every pod of the namespace."""
    desired_healthy: int = 0
    always_allows_unready: bool = False

    def covers(self, pod: Pod) -> bool:
        may_select = not self.selects_none and pod.namespace == self.namespace
        return may_select and selects(self.selector, pod.labels)


AnyObject = (
    Node
    | Pod
    | Namespace
    | Service
    | Deployment
    | Job
    | ReplicaSet
    | StatefulSet
    | ReplicationController
    | PodDisruptionBudget
    | PolicyObject
    | StorageObject
    | DeviceObject
    | GroupObject
    | KueueObject
    | NodeResourceTopology
    | NodeMetric
    | ConfigMap
    | VirtualMachineInstance
    | KubeVirt
)
"""Written out because it is the stored schema, and mypy cannot check a computed union."""
