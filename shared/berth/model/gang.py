"""The objects that make some pods a gang: a group of which all start together, or none."""

from typing import get_args

from berth.model.base import NamespacedObject
from berth.model.pod import Owner, Pod
from berth.model.quantity import Resources

TOPOLOGY_REQUIRED = "berth.dev/topology-required"
TOPOLOGY_PREFERRED = "berth.dev/topology-preferred"
"""Annotations of a group or its pods. Each names a node label."""


class Group(NamespacedObject, frozen=True):
    """The base of the three kinds that Kubernetes and its add-ons each call PodGroup."""

    minimum: int = 0
    task_minimums: dict[str, int] = {}
    min_resources: Resources = {}
    """What must be free over all nodes before the first member is placed."""
    priority: int | None = None
    priority_class: str = ""
    may_preempt: bool = True
    evicts_singly: bool = False
    """Whether preemption may leave it with fewer members than its minimum."""
    evicts_all: bool = False
    """Whether preemption must take every member or none, even those above the minimum."""
    topology_required: str = ""
    topology_preferred: str = ""
    controller: Owner | None = None
    unsupported: tuple[str, ...] = ()
    fault: str = ""
    """Why it is invalid, with the field. Its members then wait."""


class PodGroup(Group, frozen=True):
    """Kubernetes' own."""


class CoschedulingPodGroup(Group, frozen=True):
    """That of scheduler-plugins."""


class VolcanoPodGroup(Group, frozen=True):
    queue: str = ""
    """Berth does not enforce it."""
    phase: str = ""


GroupObject = PodGroup | CoschedulingPodGroup | VolcanoPodGroup
GROUP_KINDS = tuple(kind.__name__ for kind in get_args(GroupObject))


def gang_key(pod: Pod) -> str | None:
    """What identifies the pod's gang, if it has one. No pod's UID looks like it."""
    return f"{pod.gang.kind}/{pod.namespace}/{pod.gang.name}" if pod.gang else None


def group_gang_key(kind: str, key: str) -> str:
    """The `gang_key` of the members of the group object with this kind and key."""
    return f"{kind}/{key}"
