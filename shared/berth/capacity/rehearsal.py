"""Plays a removal through on the engine: the drains, and then the loss of a node or a zone."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from msgspec.structs import replace

from berth.capacity.holds import must_move
from berth.capacity.trials import Progress, Search, Trials, in_any_order
from berth.events.types import Changed
from berth.model.eviction import is_node_agent
from berth.model.node import CORDON
from berth.model.pod import Pod
from berth.model.quantity import CPU, MEMORY, PODS
from berth.whatif.placing import successor, turn

_PODS_BETWEEN_REPORTS = 500


Arrange = Callable[[list[Pod]], list[Pod]]


def largest_first(pods: list[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: -pod.requests.get(CPU, 0))


def shuffled(seed: int, pods: list[Pod]) -> list[Pod]:
    """Real successors come in any order, and have other names, which break ties in other ways.

    With the seed 1 the smallest come first, which is the order most likely to strand a pod.
    """
    renamed = [replace(pod, name=f"{pod.name}-{seed}") for pod in in_any_order(pods, seed)]
    return largest_first(renamed)[::-1] if seed == 1 else renamed


class Drained(NamedTuple):
    moves: list[tuple[Pod, str]]
    """Each pod with its new node."""
    stranded: list[Pod]


class Rehearsal:
    """Use it inside a transaction. It changes the engine as the cluster would change."""

    def __init__(self, trials: Trials, launchers: Mapping[str, Pod]) -> None:
        """`launchers` are VMs' pods by UID, with the rules that their VMs add."""
        self.trials, self._launchers = trials, launchers
        self.nodes = dict(trials.engine.ledger.nodes)
        """As they were before any cordon."""

    def pods_on(self, name: str) -> list[Pod]:
        table = self.trials.cluster.table
        return [
            self._launchers.get(uid, pod) for uid, pod in table.pods_on[table.row_of[name]].items()
        ]

    def cordon(self, names: Iterable[str]) -> None:
        """With no slots either: a pod that tolerates a cordon must leave once the node is gone."""
        for node in map(self.nodes.__getitem__, names):
            closed = {"taints": (*node.taints, CORDON), "allocatable": node.allocatable | {PODS: 0}}
            self.trials.engine.apply(Changed(replace(node, unschedulable=True, **closed)))

    def uncordon(self, name: str) -> None:
        self.trials.engine.apply(Changed(self.nodes[name]))

    def evict(self, names: Iterable[str]) -> list[Pod]:
        """Gives the successors, in the order in which `berth drain` places them."""
        pods = [pod for name in names for pod in self.pods_on(name) if not is_node_agent(pod)]
        pods.sort(key=lambda pod: (not pod.controller, pod.namespace, pod.name))
        for pod in pods:
            self.trials.placer.remove(pod)
        return [successor(pod) for pod in pods if must_move(pod)]

    def drain(self, name: str, kept: ExitStack, arrange: Arrange = list) -> Drained:
        """Cordons it too. The changes stay only if no pod is stranded."""
        with self.trials.tentatively() as trial:
            if self.trials.engine.ledger.nodes[name] is self.nodes[name]:
                self.cordon([name])
            successors = {pod.uid: pod for pod in self.evict([name])}
            pods = arrange(list(successors.values()))
            placed = self.trials.place(pods, all_or_none=True)
            stranded = [successors[p.uid] for p in sorted(pods, key=turn) if p.uid not in placed]
            if not stranded:
                kept.push(trial.pop_all())
        return Drained([(pod, placed[pod.uid]) for pod in pods if pod.uid in placed], stranded)

    def drain_together(self, names: Sequence[str]) -> Search[list[Pod]]:
        """As `berth drain` does. Gives the stranded pods."""
        self.cordon(names)
        pods, placed = sorted(self.evict(names), key=turn), dict[str, str]()
        for first in range(0, len(pods), _PODS_BETWEEN_REPORTS):
            yield Progress(first, len(pods), "pods of a plan checked")
            placed |= self.trials.place(pods[first : first + _PODS_BETWEEN_REPORTS])
        left = [pod for pod in pods if pod.uid not in placed]
        placed |= self.trials.place(left) if len(pods) > _PODS_BETWEEN_REPORTS else {}
        return [pod for pod in left if pod.uid not in placed]

    def lose(self, names: Collection[str]) -> list[Pod]:
        """Gives the pods that would then wait. Those with no controller are gone for good."""
        self.cordon(names)
        pods = [pod for pod in self.evict(names) if pod.controller]
        placed = self.trials.place(pods)
        return [pod for pod in pods if pod.uid not in placed]

    def restore_for(
        self, stranded: list[Pod], allowed: int, removed: Iterable[str], kept: ExitStack
    ) -> dict[str, Pod]:
        """Uncordons emptied nodes until only `allowed` pods wait. Gives each with a pod it took."""
        restored = {}
        for name in sorted(removed, key=self._largest_first):
            if len(stranded) <= allowed:
                break
            with self.trials.tentatively() as trial:
                self.uncordon(name)
                if placed := self.trials.place(stranded):
                    kept.push(trial.pop_all())
                    restored[name] = next(pod for pod in stranded if pod.uid in placed)
                    stranded = [pod for pod in stranded if pod.uid not in placed]
        return restored

    def _largest_first(self, name: str) -> tuple[int, int, str]:
        offered = self.nodes[name].allocatable
        return -offered.get(CPU, 0), -offered.get(MEMORY, 0), name
