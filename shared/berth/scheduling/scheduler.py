"""The engine and the queue together: events go in, decisions come out. No I/O and no clock."""

import math
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.engine import Attempt, Engine, GangDecisions
from berth.engine.extending import Consultation
from berth.engine.plugins.devices.claims import served_resources
from berth.engine.state.changes import Change
from berth.engine.state.resources import ResourceIndex
from berth.events.types import (
    BindFinished,
    Changed,
    Configured,
    Decided,
    Event,
    EvictionFinished,
    Position,
    Removed,
    Synced,
)
from berth.model.decision import Decision
from berth.model.extender import ExtenderCall
from berth.model.gang import GROUP_KINDS, Group, gang_key, group_gang_key
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.policies import PriorityClass
from berth.model.reasons import Reason, sentence
from berth.scheduling.gang_entries import GangEntries
from berth.scheduling.queue import Queue
from berth.scheduling.repeats import RepeatFilter

# Deciding far ahead of the binder would let old, low-priority decisions hold up an urgent pod.
UNBOUND_DECISIONS_MAX = 1000
# Past that, each namespace may still have this many, so one whose Bindings hang blocks no other.
_UNBOUND_PER_NAMESPACE = 64
_UNBOUND_HARD_MAX = 10_000

_CHANGES_OF_NODES = (
    Change.NODE_ADDED
    | Change.NODE_ALLOCATABLE
    | Change.NODE_LABELS
    | Change.NODE_TAINTS
    | Change.DEVICE_CLASS
    | Change.CONFIG
)
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class AwaitingExtenders(NamedTuple):
    """A decision that needs extenders. No event may be folded until `conclude` is called."""

    entry: str
    """Its name in the queue."""
    pod: Pod
    """For a gang, any of its members."""
    steps: Consultation[Attempt] | Consultation[GangDecisions]
    calls: list[ExtenderCall]


class Scheduler:
    """`now` is in seconds on a clock that never goes back."""

    def __init__(self, engine: Engine, next_id: Callable[[], tuple[str, datetime]]) -> None:
        """`next_id` gives each decision its id and time. The engine must be configured."""
        assert engine.ledger.config is not None
        self.engine = engine
        self.queue = Queue(engine.ledger.config)
        self._next_id = next_id
        self._repeats = RepeatFilter()
        self._gangs = GangEntries(engine, self.queue)
        self._searched = self._may_search = False
        self._requeue_all()

    @property
    def can_decide(self) -> bool:
        ledger = self.engine.ledger
        return ledger.synced and ledger.unbound_count < _UNBOUND_HARD_MAX

    def next_pod(self, now: float) -> str | None:
        """The next pod's UID, or gang's key. Call `try_pod` for it, and then `account`."""
        self._searched = False
        return self.queue.pop(now, self._is_backlogged) if self.can_decide else None

    def account(self, uid: str, seconds: float, now: float) -> None:
        self.queue.account(uid, seconds, now, searched=self._searched)

    def fold(self, event: Event, now: float) -> None:
        ledger, node_count = self.engine.ledger, len(self.engine.ledger.nodes)
        is_status_only, gangs = self._changes_only_status(event), self._gangs_of(event)
        change = self.engine.apply(event)
        for key in () if is_status_only else gangs:
            self._release(self._gangs.update(key, now))
        match event:
            case Changed(object=Pod() as pod) if not is_status_only:
                self._requeue(pod)
            case Removed(kind="Pod"):
                self.queue.discard(event.key)
                self._repeats.forget(event.key)
            case BindFinished():
                entry, failed = ledger.open.get(event.decision_id), event.result == "failed"
                if entry and entry.decision.gang:
                    self._release(self._gangs.settle(entry.decision, now, failed=failed))
                elif failed and (key := self.engine.cluster.gangs.key_of.get(event.pod_uid, "")):
                    self._release(self._gangs.update(key, now))
                if failed:
                    self._back_off(event.pod_uid, now)
            case EvictionFinished(result="refused") if entry := ledger.open.get(event.decision_id):
                if entry.decision.gang:
                    self._release(self._gangs.settle(entry.decision, now, failed=True))
                self._back_off(entry.decision.pod.uid, now)
            case Configured():
                self.queue.config = event.config
                self._requeue_all()
            case Changed(object=Node() as node) if len(ledger.nodes) > node_count:
                self.queue.wake(change, partial(self._may_gain_from, node))
                return
        if change is not Change.NONE:
            self.queue.wake(change)

    def judge_placement(self, event: Event, as_of: Position, now: float) -> Decided | None:
        """Call before folding an event: judges it, if it is another scheduler's placement."""
        match event:
            case Changed(object=Pod(node=str(node)) as landed):
                if pod := self.engine.placed_by_another(landed):
                    decision = self.engine.observe(pod, node, *self._next_id())
                    decided = self.engine.event(decision, as_of)
                    self.fold(decided, now)
                    return decided
        return None

    def try_pod(self, uid: str, as_of: Position, now: float) -> list[Decided] | AwaitingExtenders:
        """The events to log in one batch. A repeated failure, or a deferred search, has none."""
        pod = self.engine.ledger.pods.get(uid)
        if pod is None:
            return self._try_gang(uid, as_of, now)
        if key := gang_key(pod):  # The gang may have lost a member since the pod was queued.
            self._release([each for each in self._gangs.update(key, now) if each.uid != uid])
            if self._gangs.holds(pod):
                self.queue.discard(uid)
                return []
        decision_id, time = self._next_id()
        if not self.queue.may_search(uid, now) and (wakes_on := self.engine.may_search(pod, time)):
            self.queue.defer_search(uid, wakes_on, now)
            return []
        steps = self.engine.decide_in_steps(pod, decision_id, time)
        return self._begin(AwaitingExtenders(uid, pod, steps, []), as_of, now)

    def _try_gang(self, key: str, as_of: Position, now: float) -> list[Decided] | AwaitingExtenders:
        found = self._gangs.gang(key)
        if found is None or found[0].is_met:
            self._release(self._gangs.update(key, now))
            return []
        (gang, profile), (_, time) = found, self._next_id()
        self._may_search = self.queue.may_search(key, now)
        steps = self.engine.decide_gang_in_steps(
            gang, lambda: self._next_id()[0], time, profile, search_for_victims=self._may_search
        )
        member = next(iter(gang.members.pods.values()))
        return self._begin(AwaitingExtenders(key, member, steps, []), as_of, now)

    def _begin(
        self, begun: AwaitingExtenders, as_of: Position, now: float
    ) -> list[Decided] | AwaitingExtenders:
        try:
            return begun._replace(calls=next(begun.steps))
        except StopIteration as finished:
            attempt: Attempt | GangDecisions = finished.value
        return self.conclude(begun, attempt, as_of, now)

    def conclude(
        self,
        begun: AwaitingExtenders,
        attempt: Attempt | GangDecisions | None,
        as_of: Position,
        now: float,
    ) -> list[Decided]:
        """`attempt` is None if it was given up, as an object that an extender needs is gone."""
        uid, pod = begun.entry, begun.pod
        if isinstance(attempt, GangDecisions):
            decisions = self._conclude_gang(uid, pod, attempt, now)
        elif attempt is None or attempt.decision.outcome == "error":
            self.queue.back_off(uid, pod.priority, now, pod.namespace)
            decisions = [attempt.decision] if attempt else []
        else:
            decision, wakes_on, self._searched = attempt
            decisions = [decision]
            if decision.node:
                self.queue.placed(uid)
            elif self._exceeds_every_node(pod, decision):
                self.queue.rejected(uid, wakes_on & _CHANGES_OF_NODES, now)
            else:
                self.queue.rejected(uid, wakes_on, now)
        logged = self._repeats.worth_logging(decisions, self.engine.ledger.standing, now)
        events = [self.engine.event(each, as_of) for each in logged]
        for event in events:
            self.fold(event, now)
        return events

    def _conclude_gang(
        self, key: str, member: Pod, attempt: GangDecisions, now: float
    ) -> list[Decision]:
        (decisions, result), pods = attempt, self.engine.ledger.pods
        if result.searched and not self._may_search:
            self.queue.defer_search(key, result.wakes_on, now)
            return []
        self._searched = result.searched
        for each in decisions:
            self.queue.discard(each.pod.uid)
        if result.code == "error":
            self.queue.back_off(key, member.priority, now, member.namespace)
        elif result.code:
            due, time = result.retry_at, self.engine.cluster.now
            until = now + (due - time).total_seconds() if due else None
            self.queue.rejected(key, result.wakes_on, now, until)
        else:
            self.queue.placed(key)
            self._gangs.started(decisions[0])
        # Members may differ in their scheduler, which is then why the gang waits.
        return [each for each in decisions if self.engine.should_try(pods[each.pod.uid])]

    def _gangs_of(self, event: Event) -> Iterable[str]:
        """Call before folding it: the keys of the gangs that the event bears on."""
        gangs = self.engine.cluster.gangs
        match event:
            case Changed(object=Pod() as pod) if pod.gang or pod.uid in gangs.key_of:
                return filter(None, dict.fromkeys((gangs.key_of.get(pod.uid), gang_key(pod))))
            case Removed(kind="Pod") if event.key in gangs.key_of:
                return [gangs.key_of[event.key]]
            case Changed(object=Group() as group):
                return [group_gang_key(group.kind, group.key)]
            case Removed() if event.kind in GROUP_KINDS:
                return [group_gang_key(event.kind, event.key)]
            case Changed(object=PriorityClass()) | Removed(kind="PriorityClass"):
                return [key for key, members in gangs.by_key.items() if members.unbound]
            case Synced() if event.kind in GROUP_KINDS:
                return [key for key in gangs.by_key if key.startswith(f"{event.kind}/")]
        return ()

    def _release(self, members: list[Pod]) -> None:
        for pod in members:
            self._requeue(pod)

    def _changes_only_status(self, event: Event) -> bool:
        """Such as the condition that the binder writes. It is no reason to try the pod again."""
        if not (isinstance(event, Changed) and isinstance(new := event.object, Pod)):
            return False
        old = self.engine.ledger.pods.get(new.uid)
        if old is None or old.status == new.status:
            return False
        return replace(old, status=new.status) == new

    def _is_backlogged(self, namespace: str) -> bool:
        ledger = self.engine.ledger
        return (
            ledger.unbound_count >= UNBOUND_DECISIONS_MAX
            and ledger.unbound_by_namespace[namespace] >= _UNBOUND_PER_NAMESPACE
        )

    def _exceeds_every_node(self, pod: Pod, rejection: Decision) -> bool:
        """Whether it requests more than any node has, so that no pod's removal can help it."""
        columns = self.engine.cluster.table.index(ResourceIndex).columns
        return any(
            sentence(Reason.INSUFFICIENT_RESOURCE, name) in rejection.reasons
            and amount > columns(name).exact_allocatable.max()
            and name not in served_resources(self.engine.cluster)
            for name, amount in pod.requests.items()
        )

    def _may_gain_from(self, new_node: Node, uid: str) -> bool:
        """False if the node is too small in a resource for which the pod was just rejected."""
        pod, last = self.engine.ledger.pods.get(uid), self.engine.ledger.standing.get(uid)
        # With spread or pod affinity rules, a new node can make other nodes feasible.
        if pod is None or last is None or pod.spread or pod.pod_affinity:
            return True
        return not any(
            amount > new_node.allocatable.get(name, 0)
            and sentence(Reason.INSUFFICIENT_RESOURCE, name) in last.reasons
            and name not in served_resources(self.engine.cluster)
            for name, amount in pod.requests.items()
        )

    def _back_off(self, uid: str, now: float) -> None:
        pod = self.engine.ledger.pods.get(uid)
        if pod and self.engine.should_try(pod) and not self._gangs.holds(pod):
            self.queue.back_off(uid, pod.priority, now, pod.namespace)

    def _requeue(self, pod: Pod) -> None:
        if self.engine.should_try(pod) and not self._gangs.holds(pod):
            self.queue.activate(pod.uid, pod.priority, pod.namespace)
        else:
            self.queue.discard(pod.uid)

    def _requeue_all(self) -> None:
        unplaced = [pod for pod in self.engine.ledger.pods.values() if pod.awaits_node]
        for pod in sorted(unplaced, key=lambda pod: pod.created or _LONG_AGO):
            if key := gang_key(pod):
                self._gangs.update(key, -math.inf)
            self._requeue(pod)
