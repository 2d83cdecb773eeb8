"""Adds pods to an engine as the live scheduler would, except that nobody is preempted."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import count

from msgspec.structs import replace

from berth.engine.claim_controller import claims_of, release_claims, with_own_claims
from berth.engine.engine import Engine, GangDecisions
from berth.engine.filtering import LAST_RESORT
from berth.engine.gangs.deciding import SEARCH_LIMITED
from berth.engine.gangs.gang import UNSUPPORTED, Gang
from berth.engine.plugin import Refusal
from berth.engine.plugins.devices import claims as devices
from berth.errors import InputError
from berth.events.types import LOG_START, Changed, Removed
from berth.explain.context import PodContext, profile_for
from berth.explain.daemons import is_daemon
from berth.explain.filter_results import FilterResults
from berth.explain.gang_trials import GangTrials
from berth.explain.suggestions import suggestions
from berth.model.decision import Decision
from berth.model.devices import CONSUMERS_PER_CLAIM_MAX, Consumer, ResourceClaim
from berth.model.gang import gang_key
from berth.model.pod import Pod
from berth.model.reasons import Reason
from berth.whatif.answer import Obstacle
from berth.words import listed, pod_name, titles

# A pod may need one that comes later in the list, which may need another.
_ROUNDS_MAX = 5
_CLAUSES_SHOWN = 3


def turn(pod: Pod) -> tuple[int, bool]:
    """Higher priorities go first, and then a DaemonSet's pods, which have only one node each."""
    return -pod.priority, not is_daemon(pod)


def clauses(unknown: Sequence[str]) -> str:
    """The first few of the things that could not be judged, for an answer's first line."""
    hidden = len(unknown) - _CLAUSES_SHOWN
    return "; ".join(unknown[:_CLAUSES_SHOWN]) + f"; and {hidden:,} more" * (hidden > 0)


def successor(pod: Pod) -> Pod:
    """What its controller would make in its place. An ephemeral volume goes with its pod."""
    claims = tuple(use for use in pod.claims if not use.ephemeral)
    return replace(pod, node=None, phase="Pending", claims=claims, extended_resource_claim="")


class Placer:
    def __init__(self, engine: Engine, now: datetime) -> None:
        self.engine = engine
        self.now = now
        self.drained: frozenset[str] = frozenset()
        self._planned: dict[str, Decision] = {}
        """By UID: the decisions for the members of the gang that is being placed."""
        self._refused_with: dict[str, list[Pod]] = {}
        """By UID: all the members of a gang that did not start."""
        self.last_resorts: list[Pod] = []
        """The pods placed so far on a node that load steers away from."""

    def context(self, pod: Pod) -> PodContext:
        """Also makes the pod's ResourceClaims from their templates."""
        pod = with_own_claims(self.engine.cluster, pod)
        return PodContext(self.engine, pod, profile_for(self.engine, pod.scheduler), self.now)

    def why_unjudged(self, name: str, pod: Pod) -> str | None:
        """A clause, if the pod has a constraint that Berth can neither affirm nor deny."""
        fields, cluster = [*pod.unsupported], self.engine.cluster
        if pod.gang and (hold := Gang(cluster, pod).hold) and hold.code == UNSUPPORTED:
            return f"for {name}, {hold.text}"
        if pod.resource_claims:
            found = devices.claims_of(pod, cluster)
            if isinstance(found, Refusal) and found.code is Reason.DEVICES_UNREAD:
                return f"{name} uses devices"
            with cluster.transaction():
                for claim in claims_of(cluster, with_own_claims(cluster, pod)):
                    fields += claim.spec.unsupported
        return f"{name} uses {listed(fields)}, which Berth cannot evaluate" if fields else None

    def place(self, pod: Pod) -> str | None:
        """The node. A pod that fits nowhere takes no room. Only `place_all` starts a gang."""
        context = self.context(pod)
        pod = context.pod
        if self._full_claim(pod):
            return None
        decision = self._planned.pop(pod.uid, None) or context.decide(pod)
        # A device selector that fails keeps its pod waiting, which is an answer.
        if decision.outcome == "error" and not pod.resource_claims:
            raise InputError(f"{decision.pod} cannot be judged: {decision.message}")
        if LAST_RESORT in decision.notes:
            self.last_resorts.append(pod)
        if decision.node:
            self.engine.apply(Changed(pod))
            self.engine.apply(self.engine.event(decision, LOG_START))
            self._reserve_claims(decision)
        return decision.node

    def _reserve_claims(self, decision: Decision) -> None:
        """As the binder would, so that a shared claim keeps its devices when its other pods go."""
        pod, claims = decision.pod, self.engine.cluster.objects(ResourceClaim)
        for choice in decision.devices:
            if claim := claims.get(f"{pod.namespace}/{choice.claim}"):
                users = (*claim.reserved_for, Consumer(pod.name, pod.uid))
                reserved = replace(claim, allocation=choice.allocation, reserved_for=users)
                self.engine.apply(Changed(reserved))

    def claim_failure(self, pod: Pod) -> str | None:
        """Why the pod's claims keep it off every node, where no filter would report it."""
        context = self.context(pod)
        decision = context.decide(context.pod)
        return decision.message if decision.outcome == "error" else self._full_claim(context.pod)

    def _full_claim(self, pod: Pod) -> str | None:
        """Only the API server enforces this limit, at the time of binding."""
        for claim in claims_of(self.engine.cluster, pod) if pod.resource_claims else ():
            if len(claim.reserved_for) >= CONSUMERS_PER_CLAIM_MAX:
                return f"ResourceClaim {claim.key} may have at most {CONSUMERS_PER_CLAIM_MAX} pods"
        return None

    def remove(self, pod: Pod) -> None:
        """Its generated ResourceClaims lose their devices, as does one that no other pod shares."""
        cluster = self.engine.cluster
        release_claims(cluster, pod)
        for claim in list(claims_of(cluster, pod)):
            if claim.controller_uid == pod.uid:
                # It is kept as the model for a successor's claim, since a dump may lack templates.
                gone = replace(claim, allocation=None, reserved_for=(), terminating=True)
                self.engine.apply(Changed(replace(gone, controller_uid="")))
        self.engine.apply(Removed("Pod", pod.uid))

    def place_all(
        self, pods: Iterable[Pod], place: Callable[[Pod], str | None] | None = None
    ) -> dict[str, str]:
        """The node by UID, for those that fit."""
        waiting, nodes, place = sorted(pods, key=turn), dict[str, str](), place or self.place
        for _ in range(_ROUNDS_MAX):
            placed_before = len(nodes)
            nodes |= {pod.uid: node for pod in self._in_turn(waiting) if (node := place(pod))}
            # Only a pod with affinity or spread rules can gain from more pods being placed.
            gaining = {gang_key(p) or p.uid for p in waiting if p.pod_affinity or p.spread}
            waiting = [
                p for p in waiting if p.uid not in nodes and (gang_key(p) or p.uid) in gaining
            ]
            if len(nodes) == placed_before:
                break
        return nodes

    def _in_turn(self, pods: list[Pod]) -> Iterator[Pod]:
        """A gang's members come together, once each has its decision, or not at all."""
        gangs: dict[str | None, list[Pod]] = {}
        for pod in pods:
            gangs.setdefault(gang_key(pod), []).append(pod)
        for pod in pods:
            if pod.gang is None:
                yield pod
            elif members := gangs.pop(gang_key(pod), None):
                yield from self._planned_members(members)
                self._planned.clear()

    def _planned_members(self, members: list[Pod]) -> list[Pod]:
        with self._as_gang(members) as context:
            attempt = self._decide_gang(context, preempt=False) if context else None
        if attempt is None:
            return members
        if attempt.result.code == "error" and not members[0].resource_claims:
            raise InputError(f"{pod_name(members[0])} cannot be judged: {attempt.result.text}")
        if attempt.result.code:
            self._refused_with |= {pod.uid: members for pod in members}
            return []
        by_uid = {pod.uid: pod for pod in members}
        self._planned = {each.pod.uid: each for each in attempt.decisions if each.node}
        for uid in [uid for uid in self._planned if uid not in by_uid]:
            self.place(self.engine.ledger.pods[uid])  # It was waiting in the cluster already.
        for uid in by_uid:
            self._refused_with.pop(uid, None)
        return sorted(members, key=lambda pod: pod.uid not in self._planned)

    @contextmanager
    def _as_gang(self, members: list[Pod]) -> Iterator[PodContext | None]:
        """Has them in the ledger meanwhile. None if their gang has its minimum without them."""
        contexts = [self.context(pod) for pod in members]
        with self.engine.cluster.transaction():
            for context in contexts:
                self.engine.apply(Changed(context.pod))
            first = contexts[0]
            yield first if self.engine.unmet_gang(first.pod, first.profile) else None

    def _decide_gang(self, context: PodContext, *, preempt: bool) -> GangDecisions:
        gang, ids = Gang(self.engine.cluster, context.pod), count()
        return self.engine.decide_gang(
            gang, lambda: f"{gang.key}-{next(ids)}", self.now, context.profile, 1, preempt=preempt
        )

    def _gang_obstacle(self, members: list[Pod]) -> Obstacle | None:
        with self._as_gang(members) as context:
            if context is None:
                return None
            decisions, result = self._decide_gang(context, preempt=True)
            name, nearest = Gang(self.engine.cluster, context.pod).name, None
            summary = f"the gang {name} cannot start: {result.text}"
            summary += f" ({SEARCH_LIMITED})" * result.is_limited
            if result.left_out:
                trials = GangTrials(context)
                with trials.beside_those_that_fit(*trials.decide()) as of_next:
                    survey = FilterResults(of_next, self.drained)
                    summary += f"; for the next, {survey.summary()}"
                    rows = [] if survey.refusal else survey.nearest_rows
                    rows = [row for row in rows if of_next.table.names[row] not in self.drained]
                    nearest = survey.verdict(rows[0]) if rows else None
        victims = tuple(victim for each in decisions for victim in each.victims)
        nominated = next((each.nominated for each in decisions if each.victims), None)
        return (
            Obstacle(summary, nearest, None, nominated, victims, gang=name) if result.code else None
        )

    def notes(self) -> tuple[str, ...]:
        """About the pods placed so far."""
        if not self.last_resorts:
            return ()
        where = "a node that is over a usage threshold or has an expired usage report"
        return (f"would go to {where}, as no other fits: {titles(self.last_resorts)}",)

    def obstacle(self, pod: Pod, *, suggest: bool) -> Obstacle:
        members = self._refused_with.get(pod.uid)
        if members and (of_gang := self._gang_obstacle(members)):
            return of_gang
        context = self.context(pod)
        if pod.resource_claims and (failure := self.claim_failure(pod)):
            return Obstacle(failure, None, None, None, ())
        survey = FilterResults(context, self.drained)
        summary = survey.summary()
        rows = [row for row in survey.nearest_rows if context.table.names[row] not in self.drained]
        nearest = survey.verdict(rows[0]) if rows and not survey.refusal else None
        decision = context.decide(context.pod, preempt=True)
        suggestion = next(suggestions(survey), None) if suggest else None
        if suggestion and nearest and suggestion.node != nearest.node:
            # A new survey, since trying changes disturbed the first.
            nearest = FilterResults(context).verdict(context.table.row_of[suggestion.node])
        return Obstacle(summary, nearest, suggestion, decision.nominated, decision.victims)
