"""What a job that Kueue holds back waits for, and whether the nodes could hold it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import count, islice, product
from typing import cast

from msgspec.structs import replace

from berth.engine.claim_controller import with_own_claims
from berth.engine.engine import Engine
from berth.engine.gangs.deciding import WEIGHT_MAX
from berth.events.ledger import Ledger
from berth.events.types import Changed
from berth.explain.advice.commands import kubectl
from berth.explain.answer import Advice, Diagnosis
from berth.explain.context import profile_for
from berth.model.kueue import (
    POD_GROUP_LABEL,
    WORKLOAD_ANNOTATION,
    ClusterQueue,
    FlavorQuota,
    KueueWorkload,
    LocalQueue,
    ResourceFlavor,
)
from berth.model.pod import Membership, Pod
from berth.model.selectors import selector_of
from berth.model.visibility import only_namespace
from berth.words import amount, counted, listed, selector_text

QUEUED = "queued"

_Flavor = tuple[ResourceFlavor, set[str]]
"""With the resources for which a pod would get it."""

_FLAVOR_CHOICES_MAX = 8
_QUOTAS_SHOWN = 4
_REASONS = {
    "WaitingForQuota": "waits for quota",
    "ExceedsMaxQuota": "asks for more than its queue can ever give, so waiting cannot help",
    "NoMatchingFlavor": "matches no flavor of its queue",
    "TopologyPlacementFailed": "fits in no topology domain",
    "WaitingForPreemptedWorkloads": "waits for preempted workloads to stop",
    "WaitingForPodsReady": "waits for the pods of admitted workloads to become ready",
    "Misconfigured": "has a queue that is misconfigured",
    "Suspended": "has a queue that is stopped",
    "PendingEvaluation": "has yet to be looked at",
    "Pending": "waits for quota",
    "Inadmissible": "cannot be admitted",
}


class Queues:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.workloads = cast(dict[str, KueueWorkload], ledger.objects[KueueWorkload.__name__])

    def owned_by(self, namespace: str, kind: str, name: str) -> KueueWorkload | None:
        found = (
            each
            for each in self.workloads.values()
            if each.namespace == namespace and not each.finished
            if any((owner.kind, owner.name) == (kind, name) for owner in each.owners)
        )
        return min(found, key=lambda each: each.name, default=None)

    def of_pod(self, pod: Pod) -> KueueWorkload | None:
        if not self.workloads:
            return None
        for name in (pod.annotations.get(WORKLOAD_ANNOTATION), pod.labels.get(POD_GROUP_LABEL)):
            if found := self.workloads.get(f"{pod.namespace}/{name}") if name else None:
                return found
        owner = pod.controller
        return self.owned_by(pod.namespace, "Pod", pod.name) or (
            self.owned_by(pod.namespace, owner.kind, owner.name) if owner else None
        )

    def diagnosis(self, it: KueueWorkload) -> Diagnosis | None:
        """None once it is admitted."""
        if it.finished or (it.admitted and not it.evicted):
            return None
        queue, reason = self._cluster_queue(it), it.no_quota.reason if it.no_quota else ""
        text = f"Kueue has not admitted it: its Workload {it.name} in the queue {it.queue} "
        if it.inactive:
            text, reason = f"{text}is deactivated (spec.active is false)", "Deactivated"
        elif it.no_quota:
            text += _REASONS.get(reason, f"has no quota, for the reason {reason}")
            text += _quoted(it.no_quota.message)
        elif it.cluster_queue and it.checks:
            checks = [
                f"{n} ({c.reason or 'Pending'}){_quoted(c.message)}" for n, c in it.checks.items()
            ]
            text += f"has its quota, and waits for the admission check {listed(checks)}"
            reason = "AdmissionCheck"
        else:
            text += "has its quota" if it.cluster_queue else "has no quota yet, and no reason"
        if it.evicted:
            text += f"; it was evicted ({it.evicted.reason}){_quoted(it.evicted.message)}"
        # A ClusterQueue's use is that of every namespace that shares it.
        shows_use = not it.cluster_queue and only_namespace() is None
        if queue and shows_use and (quotas := self._quotas_wanted(it, queue)):
            uses = listed([*map(_use, quotas)], _QUOTAS_SHOWN)
            text += f"; ClusterQueue {queue.name} has reserved {uses}"
        figures = {"workload": it.name, "queue": it.queue, "reason": reason}
        return Diagnosis(QUEUED, text, figures | ({"cluster_queue": queue.name} if queue else {}))

    def advice(self, it: KueueWorkload, engine: Engine, now: datetime) -> Advice:
        """Never to lift the gate or resume the job: Kueue's quotas would no longer hold."""
        command = kubectl("-n", it.namespace, "describe", "workloads.kueue.x-k8s.io", it.name)
        reason = it.no_quota.reason if it.no_quota else ""
        if it.inactive:
            lead = "Set the Workload's spec.active to true when it should run."
        elif reason in ("ExceedsMaxQuota", "NoMatchingFlavor", "Misconfigured", "Inadmissible"):
            lead = "Change the job or its queue, as Kueue's message says."
        else:
            lead = "Wait for Kueue to admit it, or ask the queue's owner."
        then, node = self._if_admitted(it, engine, now)
        return Advice("check-queue", f"{lead} {then}".rstrip(), node, (command,))

    def added_selector(self, pod: Pod) -> str | None:
        """For an admitted pod: a sentence, if part of its nodeSelector is that of a flavor."""
        workload = self.of_pod(pod)
        queue = self._cluster_queue(workload) if workload and workload.admitted else None
        for flavor in self._flavors(queue.quotas if queue else ()):
            added = selector_of(flavor.node_labels)
            if added and set(added) <= set(pod.node_selector):
                return (
                    f"Kueue has admitted it. Its nodeSelector {selector_text(added)} is that of "
                    f"the flavor {flavor.name}, and Kueue does not check the nodes' room."
                )
        return None

    def _cluster_queue(self, it: KueueWorkload) -> ClusterQueue | None:
        local = self._ledger.objects[LocalQueue.__name__].get(f"{it.namespace}/{it.queue}")
        name = it.cluster_queue or (local.cluster_queue if isinstance(local, LocalQueue) else "")
        return cast(ClusterQueue | None, self._ledger.objects[ClusterQueue.__name__].get(name))

    def _quotas_wanted(self, it: KueueWorkload, queue: ClusterQueue) -> list[FlavorQuota]:
        """Of the resources that it requests, those that it would exceed come first."""

        def wanted(quota: FlavorQuota) -> int:
            return sum(s.count * s.template.requests.get(quota.resource, 0) for s in it.pod_sets)

        quotas = filter(wanted, queue.quotas)
        return sorted(quotas, key=lambda each: each.reserved + wanted(each) <= each.nominal)

    def _flavors(self, quotas: Sequence[FlavorQuota]) -> list[ResourceFlavor]:
        flavors = cast(dict[str, ResourceFlavor], self._ledger.objects[ResourceFlavor.__name__])
        return [
            flavors[name] for name in dict.fromkeys(q.flavor for q in quotas) if name in flavors
        ]

    def _flavor_choices(self, it: KueueWorkload, queue: ClusterQueue) -> Iterator[list[_Flavor]]:
        """For each resource group that it needs, the flavors in the queue's order."""
        wanted = self._quotas_wanted(it, queue)
        for index in sorted({each.group for each in wanted}):
            own = [each for each in queue.quotas if each in wanted and each.group == index]
            if flavors := self._flavors(own):
                yield [(flavor, {each.resource for each in own}) for flavor in flavors]

    def _if_admitted(
        self, it: KueueWorkload, engine: Engine, now: datetime
    ) -> tuple[str, str | None]:
        """Tries its pods as one gang, with each choice of flavors that Kueue could make."""
        size, queue = sum(each.count for each in it.pod_sets), self._cluster_queue(it)
        if not 0 < size <= WEIGHT_MAX:
            return "", None
        groups = list(self._flavor_choices(it, queue)) if queue else []
        caveat = "" if groups else ", not counting what a flavor would add to them"
        refusal, ids = "", count()
        for choice in islice(product(*groups), _FLAVOR_CHOICES_MAX):
            with engine.cluster.transaction():
                pods = [with_own_claims(engine.cluster, pod) for pod in _pods_of(it, choice, size)]
                for pod in pods:
                    engine.apply(Changed(pod))
                profile = profile_for(engine, pods[0].scheduler)
                if (gang := engine.unmet_gang(pods[0], profile)) is None:
                    return "", None
                made, result = engine.decide_gang(
                    gang, lambda: f"what-if-{next(ids)}", now, profile, 1, preempt=False
                )
            names = listed([flavor.name for flavor, _ in choice])
            if not result.code:
                how = f" with the flavor {names}" * bool(choice)
                fit = f"the nodes could hold its {counted(size, 'pod')}{caveat}"
                return f"If it were admitted now{how}, {fit}.", made[0].node
            refusal = (
                refusal or f"{result.text.replace('member', 'pod')}. {result.summary}".rstrip()
            )
        return f"Even if it were admitted now, the nodes could not hold it{caveat}: {refusal}", None


def _pods_of(it: KueueWorkload, choice: tuple[_Flavor, ...], size: int) -> Iterator[Pod]:
    """Kueue keeps each pod set in a domain of its own, so a key counts only for a lone set."""
    required = it.pod_sets[0].topology_required if len(it.pod_sets) == 1 else ""
    gang = Membership(f"workload {it.name}", minimum=str(size), topology_required=required)
    for each in it.pod_sets:
        pod = replace(
            each.template, gates=(), gang=gang, scheduler=it.pod_sets[0].template.scheduler
        )
        for flavor, covered in choice:
            if not covered.isdisjoint(pod.requests):
                selector = pod.node_selector + selector_of(flavor.node_labels)
                tolerations = pod.tolerations + flavor.tolerations
                pod = replace(pod, node_selector=selector, tolerations=tolerations)
        # A pod's ephemeral volumes are made with it.
        pod = replace(pod, claims=tuple(use for use in pod.claims if not use.ephemeral))
        for index in range(each.count):
            yield replace(pod, name=f"{pod.name}-{index}", uid=f"{it.key}/{pod.name}-{index}")


def _quoted(message: str) -> str:
    return f' ("{message.rstrip(". ")}")' if message else ""


def _use(quota: FlavorQuota) -> str:
    reserved, nominal = (amount(quota.resource, n) for n in (quota.reserved, quota.nominal))
    borrowed = f", {amount(quota.resource, quota.borrowed)} borrowed" * bool(quota.borrowed)
    return f"{reserved} of its {nominal} {quota.resource} (flavor {quota.flavor}{borrowed})"
