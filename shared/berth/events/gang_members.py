"""The pods of each gang, counted as they come and go, so that no question need visit them all."""

from collections import Counter
from typing import NamedTuple, TypeVar

from berth.model.gang import gang_key
from berth.model.pod import Pod

Counted = TypeVar("Counted")


class Declared(NamedTuple):
    """What a member says of its gang."""

    minimum: str
    topology_required: str
    topology_preferred: str
    scheduler: str

    @classmethod
    def by(cls, member: Pod) -> "Declared":
        assert member.gang is not None
        said = member.gang
        return cls(said.minimum, said.topology_required, said.topology_preferred, member.scheduler)


class Members:
    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        """By UID, whatever their state. The order means nothing."""
        self.declared: Counter[Declared] = Counter()
        self.priorities: Counter[int] = Counter()
        """Both count the members that have neither finished nor begun to terminate."""
        self.succeeded: Counter[str] = Counter()
        """By task."""
        self.unbound = 0
        """Those that await a node, even if one is reserved for them."""

    def count(self, pod: Pod, sign: int) -> None:
        assert pod.gang is not None
        if sign > 0:
            self.pods[pod.uid] = pod
        else:
            del self.pods[pod.uid]
        self.unbound += sign * pod.awaits_node
        if pod.phase == "Succeeded":
            add_count(self.succeeded, pod.gang.task, sign)
        elif not (pod.finished or pod.terminating):
            add_count(self.declared, Declared.by(pod), sign)
            add_count(self.priorities, pod.priority, sign)


class GangMembers:
    def __init__(self) -> None:
        self.by_key: dict[str, Members] = {}
        """By `gang_key`. Each has at least one pod."""
        self.key_of: dict[str, str] = {}
        """By a member's UID."""

    def sync(self, uid: str, pod: Pod | None) -> None:
        """The pod with this UID is now `pod`, or is gone."""
        if key := self.key_of.pop(uid, None):
            members = self.by_key[key]
            members.count(members.pods[uid], -1)
            if not members.pods:
                del self.by_key[key]
        if pod and (key := gang_key(pod)):
            self.key_of[uid] = key
            if key not in self.by_key:
                self.by_key[key] = Members()
            self.by_key[key].count(pod, 1)


def add_count(counts: Counter[Counted], item: Counted, sign: int) -> None:
    """Leaves no item with a count of 0."""
    counts[item] += sign
    if not counts[item]:
        del counts[item]
