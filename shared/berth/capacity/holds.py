"""What keeps a node in the cluster, however much room there is elsewhere."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from berth.capacity.answer import Kept
from berth.engine.gangs.gang import Gang
from berth.engine.plugins.pod_topology_spread import HOSTNAME
from berth.explain.new_nodes import is_control_plane
from berth.model.decision import PodRef
from berth.model.eviction import (
    annotation_against_eviction,
    annotation_against_removal,
    is_marked_safe,
    is_node_agent,
    local_storage,
)
from berth.model.kinds import PodDisruptionBudget
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.storage import PersistentVolume, topology_allows
from berth.whatif.answer import Obstacle
from berth.whatif.evictions import Evictions
from berth.whatif.placing import Placer
from berth.words import pod_name

_BY_BUDGET = {
    "exhausted": "the disruption budget {} allows no eviction of {}",
    "overlap": "{1} is under {0} and another disruption budget, so it cannot be evicted",
    "unready": "{1} is not Ready, and the disruption budget {0} is not met",
}


def kept_by(node: str, pod: Pod | None, reason: str, text: str) -> Kept:
    return Kept(node, reason, PodRef(pod.namespace, pod.name, pod.uid) if pod else None, text)


def must_move(pod: Pod) -> bool:
    return not (is_node_agent(pod) or pod.terminating)


def _uses(pod: Pod, claim_key: str) -> bool:
    return any(f"{pod.namespace}/{use.name}" == claim_key for use in pod.claims)


class Holds:
    def __init__(
        self,
        placer: Placer,
        pods_on: Mapping[str, Sequence[Pod]],
        unmigratable: Mapping[str, Obstacle],
        *,
        heed_local_storage: bool,
    ) -> None:
        """`pods_on` has the nodes that may go."""
        self._pods_on = {name: sorted(pods, key=pod_name) for name, pods in pods_on.items()}
        self._evictions = evictions = Evictions(placer.engine.cluster)
        every = [(name, pod) for name, pods in self._pods_on.items() for pod in pods]
        spent = {b for _, pod in every if not pod.controller for b in evictions.covering(pod)}
        self._sharing = defaultdict[str, list[Pod]](list)
        """By node: the pods under a budget that also covers one which never comes back."""
        for name, pod in every if spent else ():
            if spent.intersection(evictions.covering(pod)):
                self._sharing[name].append(pod)
        self._local_volumes = defaultdict[str, list[PersistentVolume]](list)
        """By the value of the label that ties each to one host, or else to one zone or the like."""
        volumes = placer.engine.cluster.objects(PersistentVolume)
        for volume in map(volumes.__getitem__, sorted(volumes)):
            for rule in volume.topology[0] if len(volume.topology) == 1 else ():
                if rule.operator == "In" and len(rule.values) == 1:
                    self._local_volumes[rule.values[0]].append(volume)
        self._placer, self._unmigratable = placer, unmigratable
        self._heed_local_storage = heed_local_storage
        ledger = placer.engine.ledger
        self._nominees = {
            node: pod
            for pod in sorted((p for p in ledger.pods.values() if p.awaits_node), key=pod_name)
            if (node := ledger.nominations.get(pod.uid, pod.status and pod.status.nominated))
        }

    def on(self, node: Node) -> Kept | None:
        return next(self._all(node, self._pods_on[node.name]), None)

    def _all(self, node: Node, pods: Sequence[Pod]) -> Iterator[Kept]:
        if is_control_plane(node):
            yield Kept(node.name, "control-plane", None, "it runs the control plane")
        if annotation := annotation_against_removal(node):
            yield Kept(node.name, "annotation", None, f"it has the annotation {annotation}")
        for pod in pods:
            if not pod.terminating and (found := self._of_pod(pod)):
                yield kept_by(node.name, pod, *found)
        hosts = dict.fromkeys((node.name, node.labels.get(HOSTNAME, "")))
        for volume in (each for host in hosts for each in self._local_volumes.get(host, ())):
            if volume.claim and topology_allows(volume.topology, node.labels):
                user = next((pod for pod in pods if _uses(pod, volume.claim.key)), None)
                owner = pod_name(user) if user else f"the claim {volume.claim.key}"
                text = f"the volume {volume.name} of {owner} is only there"
                yield kept_by(node.name, user, "local-volume", text)
        if nominee := self._nominees.get(node.name):
            text = f"room is being made there for {pod_name(nominee)}"
            yield kept_by(node.name, nominee, "nominated", text)
        yield from self._by_budgets(node.name, pods, ())

    def after(self, node: str, earlier: Iterable[str]) -> Kept | None:
        """A pod that never comes back uses up its budget for the nodes that are drained later."""
        if node not in self._sharing:
            return None
        gone = [pod for name in earlier for pod in self._sharing.get(name, ())]
        return next(self._by_budgets(node, self._sharing[node], gone), None)

    def _by_budgets(self, node: str, pods: Iterable[Pod], gone: Iterable[Pod]) -> Iterator[Kept]:
        evicted = list(filter(must_move, pods))
        every = [*evicted, *filter(must_move, gone)]
        for each in self._evictions.objections(every, {p.uid for p in every if p.controller}):
            if each.blocks:
                budget = self._placer.engine.cluster.objects(PodDisruptionBudget)[each.budget]
                named = {ref.uid for ref in each.pods}
                for pod in (p for p in evicted if (p.uid in named if named else budget.covers(p))):
                    text = _BY_BUDGET[each.reason].format(each.budget, pod_name(pod))
                    text += " after those from the nodes that go" * (len(every) > len(evicted))
                    yield kept_by(node, pod, "budget", text)

    def _of_pod(self, pod: Pod) -> tuple[str, str] | None:
        name = pod_name(pod)
        if annotation := annotation_against_eviction(pod):
            return "annotation", f"{name} has the annotation {annotation}"
        if is_node_agent(pod):
            return None
        if pod.unreadable:
            return "unjudged", f"{name} could not be read: {pod.unreadable}"
        if obstacle := self._unmigratable.get(pod.uid):
            return "vm", f"the VM of {name} cannot migrate: {obstacle.summary}"
        if pod.controller is None and not is_marked_safe(pod):
            return "no-controller", f"{name} has no controller that would make it again"
        if pod.gang and not is_marked_safe(pod) and self._is_in_a_gang(pod):
            return "gang", f"moving {name} could restart its whole gang, {pod.gang.name}"
        if self._heed_local_storage and (volume := local_storage(pod)):
            return "local-storage", f"{name} would lose the data in {volume}"
        if clause := self._placer.why_unjudged(name, pod):
            return "unjudged", clause
        return None

    def _is_in_a_gang(self, pod: Pod) -> bool:
        """Volcano gives every pod a group, of one if need be."""
        gang = Gang(self._placer.engine.cluster, pod)
        return gang.minimum > 1 or len(gang.members.pods) > 1
