"""The kinds of change that can let a waiting pod in."""

from enum import Flag, auto
from typing import get_args

from berth.model.decision import DeviceChoice, VolumeChoice
from berth.model.devices import DeviceObject
from berth.model.gang import GroupObject
from berth.model.kueue import KueueObject
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.policies import PolicyObject
from berth.model.storage import StorageObject
from berth.model.topology import TOPOLOGY


class Change(Flag):
    NONE = 0
    NODE_ADDED = auto()
    NODE_REMOVED = auto()
    NODE_LABELS = auto()
    NODE_TAINTS = auto()
    """Cordons too."""
    NODE_ALLOCATABLE = auto()
    POD_PLACED = auto()
    POD_REMOVED = auto()
    """From a node: deleted, finished, or its bind failed."""
    POD_RESIZED = auto()
    POD_LABELS = auto()
    """A placed pod's labels, or its starting to terminate."""
    STORAGE = auto()
    """A claim, a volume, a class or a CSI object, or what decisions have reserved of them."""
    DEVICES = auto()
    """An object of `resource.k8s.io`, or what decisions have reserved of the devices."""
    DEVICE_CLASS = auto()
    USAGE = auto()
    TOPOLOGY = auto()
    OTHER_OBJECT = auto()
    """Anything that is none of the above."""
    CONFIG = auto()
    NODE_FEATURES = auto()


ANY_CHANGE = ~Change.NONE
CHANGE_OF_KIND = {
    "NodeMetric": Change.USAGE,
    TOPOLOGY: Change.TOPOLOGY,
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "Job"), Change.NONE),
    **{kind.__name__: Change.STORAGE for kind in get_args(StorageObject)},
    **{kind.__name__: Change.NONE for kind in get_args(PolicyObject)},
    **{kind.__name__: Change.DEVICES for kind in get_args(DeviceObject)},
    # The core wakes a group's own members.
    **{kind.__name__: Change.NONE for kind in get_args(GroupObject | KueueObject)},
    "DeviceClass": Change.DEVICES | Change.DEVICE_CLASS,
    "ResourceClaimTemplate": Change.NONE,
}
CHANGE_OF_RESERVATION = {VolumeChoice: Change.STORAGE, DeviceChoice: Change.DEVICES}


def node_change(old: Node | None, new: Node | None) -> Change:
    if new is None:
        return Change.NODE_REMOVED
    if old is None or old.uid != new.uid or old.unreadable != new.unreadable:
        return Change.NODE_ADDED
    change = Change.NONE
    if old.labels != new.labels:
        change |= Change.NODE_LABELS
    if (old.taints, old.unschedulable) != (new.taints, new.unschedulable):
        change |= Change.NODE_TAINTS
    if old.allocatable != new.allocatable:
        change |= Change.NODE_ALLOCATABLE
    if old.declared_features != new.declared_features:
        change |= Change.NODE_FEATURES
    if old.annotations != new.annotations:
        change |= Change.USAGE  # The model keeps only the annotations that set load thresholds.
    return change


def placed_pod_change(old: Pod, new: Pod) -> Change:
    """Between two versions of a pod on one node."""
    if old.unreadable != new.unreadable:
        return Change.POD_REMOVED | Change.POD_PLACED
    change = Change.NONE
    if old.requests != new.requests:
        change |= Change.POD_RESIZED
    if (old.labels, old.terminating) != (new.labels, new.terminating):
        change |= Change.POD_LABELS
    return change
