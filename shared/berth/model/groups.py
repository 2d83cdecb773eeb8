"""Objects that group pods: what affinity, default spreading and preemption look up."""

from berth.model.base import ClusterObject, NamespacedObject
from berth.model.selectors import Selector


class Namespace(ClusterObject, frozen=True):
    labels: dict[str, str] = {}


class PodSet(NamespacedObject, frozen=True):
    selector: Selector = ()


class Service(PodSet, frozen=True):
    pass


class ReplicaSet(PodSet, frozen=True):
    pass


class StatefulSet(PodSet, frozen=True):
    pass


class ReplicationController(PodSet, frozen=True):
    pass
