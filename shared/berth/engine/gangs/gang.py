"""What a gang asks for, and how many more members it needs. Counts come from its pods alone."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, cast

import numpy as np

from berth.engine.state.cluster import Cluster
from berth.engine.state.groupings import by_label
from berth.engine.state.table import Index, NodeTable
from berth.events.gang_members import Declared, Members, add_count
from berth.kinds.pod.membership import KOORDINATOR_MINIMUM
from berth.kinds.registry import KINDS
from berth.model.gang import TOPOLOGY_PREFERRED, TOPOLOGY_REQUIRED, Group, gang_key
from berth.model.pod import Pod
from berth.model.policies import BUILT_IN_PRIORITY_CLASSES, PriorityClass
from berth.words import listed

GROUP_MISSING, INVALID, UNSUPPORTED = "gang-group-missing", "gang-invalid", "unsupported"
INCOMPLETE, NO_TOPOLOGY = "gang-incomplete", "gang-topology-label"
MIN_RESOURCES, NO_FIT, PREEMPTING = "gang-min-resources", "gang-does-not-fit", "preempting"
"""The codes for why a gang does not start."""

_DECLARED_MAX = 16
"""Members that agree give each of the four values or leave it out, which makes no more ways."""


class Hold(NamedTuple):
    """Why a gang is not tried on any node."""

    code: str
    text: str
    """A clause about the gang, such as "its PodGroup does not exist"."""


class Goal(NamedTuple):
    """How many members must be placed."""

    total: int
    tasks: Mapping[str, int] = {}

    def is_met_by(self, pods: list[Pod]) -> bool:
        if len(pods) < self.total:
            return False
        return not self.tasks or Counter(map(task_of, pods)) >= Counter(self.tasks)


def task_of(pod: Pod) -> str:
    return pod.gang.task if pod.gang else ""


class PlacedMembers(Index):
    """The members that are bound or reserved, and are not terminating."""

    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self.tasks: dict[str, Counter[str]] = {}
        self.rows: dict[str, Counter[int]] = {}
        """Both are by `gang_key`."""
        self.by_row = np.zeros(table.size, np.int64)

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        if pod.gang and not pod.terminating and (key := gang_key(pod)):
            if key not in self.rows:
                self.tasks[key], self.rows[key] = Counter(), Counter()
            add_count(self.tasks[key], pod.gang.task, sign)
            add_count(self.rows[key], row, sign)
            self.by_row[row] += sign
            if not self.rows[key]:
                del self.tasks[key], self.rows[key]


class Gang:
    """A gang as it stands when this is made. That takes no longer for a large one."""

    def __init__(self, cluster: Cluster, member: Pod) -> None:
        assert member.gang is not None
        self.cluster, self.key = cluster, cast(str, gang_key(member))
        self.namespace, self.name, self.kind = member.namespace, member.gang.name, member.gang.kind
        self.members = cluster.gangs.by_key.get(self.key) or Members()
        self._priorities = list(self.members.priorities or [member.priority])
        objects = cluster.ledger.objects[self.kind] if self.kind else {}
        self.group = cast(Group | None, objects.get(f"{self.namespace}/{self.name}"))
        self.hold: Hold | None = self._group_fault()
        self._declared = self._few(self.members.declared or [Declared.by(member)])
        group = self.group or Group(self.name, self.namespace)
        self.minimum = group.minimum if self.kind else self._declared_minimum()
        self.required = group.topology_required or self._agreed(
            TOPOLOGY_REQUIRED, (each.topology_required for each in self._declared)
        )
        self.preferred = group.topology_preferred or self._agreed(
            TOPOLOGY_PREFERRED, (each.topology_preferred for each in self._declared)
        )
        self._agreed("schedulerName", (each.scheduler for each in self._declared))
        index = cluster.table.index(PlacedMembers)
        self.rows = index.rows.get(self.key, Counter())
        """Those of its placed members."""
        placed, done = index.tasks.get(self.key, Counter()), self.members.succeeded
        self.counted = placed.total() + done.total()
        """How many members count towards the minimum."""
        self.counted_by_task = {task: placed[task] + done[task] for task in group.task_minimums}
        """Only for the tasks that have a minimum."""
        self.goal = self.goal_without(Counter())

    def goal_without(self, leaving: Counter[str]) -> Goal:
        """What it would need if so many of each task left. Even a first member needs a trial."""
        wanted = self.group.task_minimums if self.group else {}
        short = {task: n - self.counted_by_task[task] + leaving[task] for task, n in wanted.items()}
        tasks = {task: n for task, n in short.items() if n > 0}
        total = max(max(self.minimum, 1) - self.counted + leaving.total(), sum(tasks.values()))
        return Goal(total, tasks)

    @property
    def is_met(self) -> bool:
        """Whether any further member is an ordinary pod, though still tied to the domain."""
        return not (self.hold or self.goal.total)

    @property
    def is_incomplete(self) -> bool:
        """Whether it is sure to lack its group or some members, which may be about to come."""
        is_missing = self.hold is not None and self.hold.code == GROUP_MISSING
        return is_missing or self.members.unbound < self.goal.total

    @property
    def priority(self) -> int:
        own = self._group_priority()
        return min(self._priorities) if own is None else own

    @property
    def priority_as_victim(self) -> int:
        """No lower than any member's, since evicting one member can take them all."""
        return max(self.priority, *self._priorities)

    def waiting(self) -> list[Pod]:
        """The members that need a node, gated or not, in a fixed order."""
        placed = self.cluster.table.placed
        pods = (p for p in self.members.pods.values() if p.awaits_node and p.uid not in placed)
        return sorted(pods, key=lambda pod: (pod.name, pod.uid))

    def placed(self) -> list[Pod]:
        placed = self.cluster.table.placed
        pods = (placed[uid][0] for uid in self.members.pods if uid in placed)
        return sorted((p for p in pods if not p.terminating), key=lambda pod: (pod.name, pod.uid))

    def fixed_domain(self) -> str | None:
        """The required label's value where its members are placed. Of several, the commonest."""
        nodes, counts = self.cluster.table.nodes, Counter[str]()
        for row, count in self.rows.items():
            if (node := nodes[row]) and self.required in node.labels:
                counts[node.labels[self.required]] += count
        return min(counts, key=lambda value: (-counts[value], value), default=None)

    def missing_label(self) -> Hold | None:
        """Only a required label holds a gang. A preferred one that no node has changes nothing."""
        if self.required and not by_label(self.cluster.table, self.required).valued_count:
            return Hold(NO_TOPOLOGY, f"no node has its required topology label {self.required}")
        return None

    def _group_priority(self) -> int | None:
        if self.group is None:
            return None
        name, classes = self.group.priority_class, self.cluster.objects(PriorityClass)
        named = classes.get(name) or BUILT_IN_PRIORITY_CLASSES.get(name)
        return named.value if named and self.group.priority is None else self.group.priority

    def _group_fault(self) -> Hold | None:
        if not self.kind:
            return None
        title = f"its PodGroup ({KINDS[self.kind].group})"
        if self.group is None:
            if unread := self.cluster.ledger.unread.get(self.kind):
                return Hold(GROUP_MISSING, f"Berth cannot read {title}, as {unread}")
            return Hold(GROUP_MISSING, f"{title} does not exist")
        if self.group.fault:
            return Hold(INVALID, f"{title} is invalid: {self.group.fault}")
        if fields := self.group.unsupported:
            return Hold(UNSUPPORTED, f"Berth cannot evaluate {', '.join(fields)} of {title}")
        return None

    def _few(self, declared: Collection[Declared]) -> list[Declared]:
        """A gang is read at each member's event, so it must not cost more for each that differs."""
        if len(declared) <= _DECLARED_MAX:
            return list(declared)
        differ = "its members differ in their minimum, their topology or their schedulerName"
        self.hold = self.hold or Hold(INVALID, differ)
        return []

    def _declared_minimum(self) -> int:
        text = self._agreed(KOORDINATOR_MINIMUM, (each.minimum for each in self._declared))
        if text.isascii() and text.isdigit() and len(text) < 10:
            return int(text)
        problem = f"is {text[:40]!r}, which is not a number of pods" if text else "is missing"
        self.hold = self.hold or Hold(INVALID, f"the annotation {KOORDINATOR_MINIMUM} {problem}")
        return 0

    def _agreed(self, field: str, values: Iterable[str]) -> str:
        """The value of those members that give one. If they differ, the gang is held."""
        found = sorted(set(values) - {""})
        if len(found) > 1:
            differ = f"its members differ in {field}: {listed(found)}"
            self.hold = self.hold or Hold(INVALID, differ)
        return found[0] if found else ""
