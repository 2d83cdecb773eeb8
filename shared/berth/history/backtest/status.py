"""What a backtest does with the objects that describe the recorded placements, and not its own."""

from collections.abc import Callable

from msgspec.structs import replace

from berth.engine.claim_controller import claims_of
from berth.engine.state.cluster import Cluster
from berth.events.types import Changed, Event, Removed
from berth.explain.new_nodes import emptied_report
from berth.model.decision import Decision
from berth.model.devices import Consumer, ResourceClaim
from berth.model.pod import Pod
from berth.model.topology import NodeResourceTopology

Apply = Callable[[Event], None]


class Claims:
    """Plays the binder and the claim controller, so that devices follow the candidate's pods."""

    def __init__(self, cluster: Cluster, apply: Apply, is_ours: Callable[[str], bool]) -> None:
        self._cluster, self._apply, self._is_ours = cluster, apply, is_ours

    def as_here(self, recorded: ResourceClaim) -> ResourceClaim:
        """The recorded claim, with the status that it has on this side."""
        users = recorded.reserved_for
        current = self._cluster.objects(ResourceClaim).get(recorded.key)
        if users and not any(self._is_ours(each.uid) for each in users):
            return recorded
        if current and current.uid == recorded.uid:
            ours = tuple(each for each in current.reserved_for if self._is_ours(each.uid))
            if ours:
                return replace(recorded, allocation=current.allocation, reserved_for=ours)
        return replace(recorded, allocation=None, reserved_for=())

    def reserve(self, pod: Pod, decision: Decision) -> Pod:
        """The pod, with the name of any claim that is made for its extended resources."""
        for choice in decision.devices:
            name = choice.claim or f"{pod.name}-backtest"
            claim = self._cluster.objects(ResourceClaim).get(f"{pod.namespace}/{name}")
            if not choice.claim:
                pod = replace(pod, extended_resource_claim=name)
                claim = ResourceClaim(name, pod.namespace, pod.uid, controller_uid=pod.uid)
            if claim:
                users = (*claim.reserved_for, Consumer(pod.name, pod.uid))
                self._apply(
                    Changed(replace(claim, allocation=choice.allocation, reserved_for=users))
                )
        return pod

    def release(self, pod: Pod) -> None:
        for claim in list(claims_of(self._cluster, pod)):
            others = tuple(each for each in claim.reserved_for if each.uid != pod.uid)
            if claim.uid == pod.uid:
                self._apply(Removed(claim.kind, claim.key))
            elif others != claim.reserved_for:
                allocation = claim.allocation if others else None
                self._apply(Changed(replace(claim, reserved_for=others, allocation=allocation)))


class NumaReports:
    """A recorded report stays true until a pod with aligned resources is placed otherwise.

    From then on the node has an empty report, so the engine predicts the zones of all its pods.
    """

    def __init__(self, cluster: Cluster, apply: Apply) -> None:
        self._reports, self._apply = cluster.ledger.topologies, apply
        self.predicted: set[str] = set()

    def as_here(self, report: NodeResourceTopology) -> NodeResourceTopology:
        if report.name not in self.predicted:
            return report
        return replace(emptied_report(report, report.name, {}), pod_zones={}, time=None)

    def distrust(self, node: str | None) -> None:
        if node and node in self._reports and node not in self.predicted:
            self.predicted.add(node)
            self._apply(Changed(self.as_here(self._reports[node])))
