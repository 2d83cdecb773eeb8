"""Gangs as victims: spare members may go alone, and any other takes its whole gang with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from berth.engine.gangs.gang import Gang, task_of
from berth.engine.pipeline import Pipeline
from berth.engine.state.cluster import Cluster
from berth.model.gang import gang_key
from berth.model.pod import Pod


class GangVictims:
    """Reads each gang when it is first asked about, so ask before taking its members off nodes."""

    def __init__(self, pipeline: Pipeline, cluster: Cluster) -> None:
        self._cluster = cluster
        self.matter = bool(pipeline.gangs and cluster.gangs.by_key)
        """If not, every pod is a lone one."""
        self._gangs: dict[str | None, Gang] = {}
        self._members: dict[str, list[Pod]] = {}

    def priority(self, pod: Pod) -> int:
        gang = self._gang(pod)
        return max(pod.priority, gang.priority_as_victim) if gang else pod.priority

    def in_order_of_reprieve(self, pods: list[Pod]) -> list[Pod]:
        """`pods` has the most important first. At one priority, needed members go before others."""
        leaving: defaultdict[str, Counter[str]] = defaultdict(Counter)
        needed = set()
        for pod in reversed(pods):
            if gang := self._gang(pod):
                with_it = leaving[gang.key] + Counter([task_of(pod)])
                if _is_broken(gang, with_it):
                    needed.add(pod.uid)
                else:
                    leaving[gang.key] = with_it
        return sorted(pods, key=lambda pod: (-self.priority(pod), pod.uid not in needed))

    def broken_by(self, victims: Iterable[Pod]) -> list[list[Pod]]:
        """The placed members of each gang that must go whole, if these pods go."""
        leaving: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for pod in victims:
            if gang := self._gang(pod):
                leaving[gang.key][task_of(pod)] += 1
        return [
            self._members[k] for k, tasks in leaving.items() if _is_broken(self._gangs[k], tasks)
        ]

    def with_their_gangs(self, victims: list[Pod]) -> list[Pod]:
        """Every pod that goes if these do. A member has its gang's priority."""
        if not self.matter:
            return victims
        others = (pod for members in self.broken_by(victims) for pod in members)
        every = {pod.uid: pod for pod in (*victims, *others)}.values()
        return [replace(pod, priority=self.priority(pod)) if pod.gang else pod for pod in every]

    def _gang(self, pod: Pod) -> Gang | None:
        if not (self.matter and pod.gang) or pod.terminating:
            return None
        key = gang_key(pod)
        if key not in self._gangs:
            gang = self._gangs[key] = Gang(self._cluster, pod)
            self._members[gang.key] = gang.placed()
        return self._gangs[key]


def _is_broken(gang: Gang, leaving: Counter[str]) -> bool:
    """A gang whose minimum is not known counts as lone pods."""
    group = gang.group
    if group and (group.evicts_all or group.evicts_singly):
        return group.evicts_all
    return bool(gang.minimum) and gang.goal_without(leaving).total > 0
