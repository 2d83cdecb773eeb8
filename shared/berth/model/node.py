"""A node."""

from berth.model.base import ClusterObject, Value
from berth.model.quantity import Resources


class Taint(Value, frozen=True):
    key: str
    effect: str
    value: str = ""


CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")

# The declared features that a pod can need.
RESTART_ALL_CONTAINERS = "RestartAllContainersOnContainerExits"
HOST_NETWORK_USER_NAMESPACES = "UserNamespacesHostNetworkSupport"
BIND_MOUNT_OPTIONS = "VolumeBindMountOptions"


class Node(ClusterObject, frozen=True):
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    """Only those that a plugin reads."""
    allocatable: Resources = {}
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    images: dict[str, int] = {}
    """Size in bytes by image name."""
    unreadable: str | None = None
    """Why the object could not be read. Such a node takes no pods."""
    declared_features: tuple[str, ...] = ()
    removal_annotations: dict[str, str] = {}
    """Those of `model/eviction.py`. No decision depends on them."""
