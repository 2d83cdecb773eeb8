"""Kueue's objects. Berth only explains them: no decision reads one, and none is ever written."""

from berth.model.base import ClusterObject, NamespacedObject, Value
from berth.model.pod import Owner, Pod, Toleration
from berth.model.status import Condition

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
POD_GROUP_LABEL = "kueue.x-k8s.io/pod-group-name"
WORKLOAD_ANNOTATION = "kueue.x-k8s.io/workload"


class KueuePodSet(Value, frozen=True):
    template: Pod
    """Named for the set."""
    count: int = 1
    topology_required: str = ""


class KueueWorkload(NamespacedObject, frozen=True):
    queue: str = ""
    """Its LocalQueue."""
    owners: tuple[Owner, ...] = ()
    pod_sets: tuple[KueuePodSet, ...] = ()
    """Kept only until it is admitted."""
    inactive: bool = False
    cluster_queue: str = ""
    """The one in which quota is reserved for it, if any is."""
    no_quota: Condition | None = None
    """QuotaReserved, while it is False."""
    evicted: Condition | None = None
    checks: dict[str, Condition] = {}
    """The admission checks that are not Ready, each with its state as the reason."""
    admitted: bool = False
    finished: bool = False


class LocalQueue(NamespacedObject, frozen=True):
    cluster_queue: str = ""


class FlavorQuota(Value, frozen=True):
    flavor: str
    resource: str
    group: int = 0
    """The index of its resource group. A pod gets one flavor from each."""
    nominal: int = 0
    reserved: int = 0
    borrowed: int = 0


class ClusterQueue(ClusterObject, frozen=True):
    cohort: str = ""
    quotas: tuple[FlavorQuota, ...] = ()


class ResourceFlavor(ClusterObject, frozen=True):
    """What admission adds to a pod."""

    node_labels: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


KueueObject = KueueWorkload | LocalQueue | ClusterQueue | ResourceFlavor
