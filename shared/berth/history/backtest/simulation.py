"""The second reading: the recorded facts, with the core's own scheduler placing the pods.

Time jumps from one fact or timer to the next. This class plays everything around the scheduler:
the binder, the kubelets that end pods, and the controllers that replace the evicted ones.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from operator import attrgetter

from msgspec.structs import replace

from berth.config import installed_plugins
from berth.engine.claim_controller import from_templates
from berth.engine.engine import Engine
from berth.engine.state.changes import Change
from berth.events.types import (
    LOG_START,
    Announced,
    BindFinished,
    Changed,
    Checkpoint,
    Configured,
    Event,
    Listing,
    Removed,
    Synced,
)
from berth.explain.context import profile_for
from berth.history.backtest.recorded import Life, Step
from berth.history.backtest.status import Claims, NumaReports
from berth.history.backtest.tally import SECOND, Tally, moment, ticks
from berth.model.config import Config
from berth.model.decision import Decision
from berth.model.devices import ResourceClaim, ResourceClaimTemplate
from berth.model.eviction import is_node_agent
from berth.model.gang import GROUP_KINDS
from berth.model.kinds import AnyObject
from berth.model.pod import Pod
from berth.model.topology import NodeResourceTopology, shape_of
from berth.scheduling.scheduler import Scheduler
from berth.whatif.placing import successor

GRACE_SECONDS = 30
"""Kubernetes' default. Berth does not store a pod's own."""
# The queue shares the core's time, so an attempt must cost some.
_ATTEMPT_SECONDS = 0.0005
_USAGE_WAKE_SECONDS = 10
# Their pods run until someone scales or updates them, however long they waited first.
_SERVICES = (
    *("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Node"),
    "VirtualMachineInstance",
)
# A pod that ends later than it did in the record still needs these.
_NEEDED_BY_PODS = ("PersistentVolumeClaim", "PersistentVolume", "ResourceClaim", *GROUP_KINDS)
_CHANGING_FIELDS = (
    *("labels", "annotations", "gates", "tolerations", "node_selector", "node_affinity"),
    *("requests", "padded_requests", "container_requests", "limits", "containers"),
    "resource_claims",
)
_changing_fields = attrgetter(*_CHANGING_FIELDS)
# The engine trusts its own prediction of a pod's NUMA zones once no report has come for long.
_LONG_ENOUGH = timedelta(hours=1)


class Simulation:
    def __init__(
        self, start: Checkpoint, config: Config | None, lives: dict[str, Life], tally: Tally
    ) -> None:
        """Without `config` it follows the recorded configurations."""
        assert start.config is not None
        self.tally, self._lives, self._config = tally, lives, config
        self.counts = Counter[str]()
        """For the assumptions."""
        self.first_difference: datetime | None = None
        self._since = self._now = tally.edges[0]
        self._usage_woken = self._since
        self._timers: list[tuple[int, int, Callable[[], None]]] = []
        self._serials = count()
        self._ours: set[str] = set()
        """The pods that this side places and ends. The others follow the record."""
        self._unplaced: set[str] = set()
        """Those of them that wait. While there are none, the queue need not be asked."""
        self._overdue: set[str] = set()
        """Those of ours that still exist here, but no longer in the record."""
        self._victims: set[str] = set()
        self._postponed: dict[tuple[str, str], Event] = {}
        empty = Checkpoint(LOG_START, None, (), (), (), (), (), unread=start.unread)
        self._engine = Engine(empty, installed_plugins())
        self._engine.apply(self._configured(start.config))
        self._pods = self._engine.ledger.pods
        self._scheduler = Scheduler(self._engine, self._next_id)
        self._claims = Claims(self._engine.cluster, self._apply, self._ours.__contains__)
        self.numa = NumaReports(self._engine.cluster, self._apply)
        self._load(start.objects)

    def count_unpreempted(self) -> int:
        """Recorded victims that left here as recorded, with no preemption."""
        gone = (uid for uid, life in self._lives.items() if life.preempted and life.ending)
        return sum(uid not in self._victims for uid in gone)

    def _load(self, objects: Iterable[AnyObject]) -> None:
        def turn(item: AnyObject) -> tuple[bool, bool, float, str]:
            created = item.created if isinstance(item, Pod) else None
            is_late = isinstance(item, Pod | ResourceClaim)
            is_claim = isinstance(item, ResourceClaim)
            return is_late, is_claim, created.timestamp() if created else 0, item.key

        self._apply(Listing(("Pod",)))
        for item in sorted(objects, key=turn):
            self.follow(Changed(item))
        self._apply(Synced("Pod"))

    def _configured(self, recorded: Config) -> Configured:
        config = self._config.in_place_of(recorded) if self._config else recorded
        self._schedulers = {each.name for each in (*recorded.profiles, *config.profiles)}
        if recorded.observe_only:
            self._schedulers.add("default-scheduler")
        self.counts["extenders"] += len(config.extenders)
        self.counts["observing"] += recorded.observe_only
        return Configured(LOG_START, replace(config, extenders=(), observe_only=False))

    def _next_id(self) -> tuple[str, datetime]:
        return str(next(self._serials)), moment(self._now)

    @property
    def _seconds(self) -> float:
        return (self._now - self._since) / SECOND

    def _apply(self, event: Event) -> None:
        self._scheduler.fold(event, self._seconds)
        self.tally.follow(event)

    def _at(self, time: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (time, next(self._serials), action))

    def advance(self, time: datetime) -> Iterable[None]:
        """Runs up to that time, yielding often. What happens at one instant is decided together."""
        end = ticks(time)
        while self._now < end:
            self._fire_timers()
            if self._unplaced:
                yield from self.settle()
            until = min(end, self._timers[0][0]) if self._timers else end
            is_busy = self._unplaced and self._scheduler.can_decide
            if is_busy and (due := self._scheduler.queue.next_due()) is not None:
                until = min(until, self._since + math.ceil(due * SECOND))
            self._now = max(until, self._now + 1)
            self.tally.advance(self._now)
            self._fire_timers()

    def _fire_timers(self) -> None:
        while self._timers and self._timers[0][0] <= self._now:
            heapq.heappop(self._timers)[2]()

    def settle(self) -> Iterable[None]:
        """Tries every pod that is ready now."""
        scheduler, seconds = self._scheduler, self._seconds
        if self._now - self._usage_woken >= _USAGE_WAKE_SECONDS * SECOND:
            self._usage_woken = self._now
            scheduler.queue.wake(Change.USAGE)
            scheduler.queue.wake_overdue(seconds)
        self._fire_timers()
        while self._unplaced and (uid := scheduler.next_pod(seconds)):
            decided = scheduler.try_pod(uid, LOG_START, seconds)
            scheduler.account(uid, _ATTEMPT_SECONDS, seconds)
            assert isinstance(decided, list)  # There are no extenders to wait for.
            for each in decided:
                self._carry_out(each.decision)
            self._fire_timers()
            yield None

    def follow(self, event: Event) -> None:
        """Takes a recorded event, and leaves out what follows from the recorded placements."""
        match event:
            case Changed(Pod() as pod):
                self._pod_changed(pod)
            case Removed("Pod", uid):
                if uid not in self._ours:
                    self._apply(event)
                elif uid in self._pods:
                    self._overdue.add(uid)
            case Changed(item):
                self._object_changed(item)
            case Removed(kind, key) if kind in _NEEDED_BY_PODS and self._overdue:
                self._postponed[kind, key] = event
            case Removed("Node", name):
                self._apply(event)
                self._displace(name)
            case Removed() | Listing() | Synced():
                self._apply(event)
            case Configured():
                self._apply(self._configured(event.config))

    def _object_changed(self, item: AnyObject) -> None:
        self._postponed.pop((item.kind, item.key), None)
        if item.kind in _NEEDED_BY_PODS and getattr(item, "terminating", False):
            return
        if isinstance(item, ResourceClaim):
            item = self._claims.as_here(item)
        elif isinstance(item, NodeResourceTopology):
            item = self.numa.as_here(item)
        self._apply(Changed(item))

    def _pod_changed(self, pod: Pod) -> None:
        current, life = self._pods.get(pod.uid), self._lives[pod.uid]
        if pod.uid in self._ours:
            if current is None:
                return
            if pod.node and self._engine.ledger.topologies and shape_of(pod):
                here = current.node or self._engine.ledger.reserved_node(pod.uid)
                if here != pod.node:
                    self.numa.distrust(pod.node)
            if pod.finished:
                self._overdue.add(pod.uid)
            if (fields := _changing_fields(pod)) != _changing_fields(current):
                changes = dict(zip(_CHANGING_FIELDS, fields, strict=True))
                self._apply(Changed(replace(current, **changes)))
        elif current or not pod.awaits_node:
            self._apply(Changed(replace(pod, scheduler="") if pod.awaits_node else pod))
            self.counts["kept"] += bool(pod.node and self._now > self._since and not current)
        elif pod.scheduler not in self._schedulers or (life.bind_failed and not life.node):
            self.counts["kept"] += 1
            self._apply(Changed(replace(pod, scheduler="")))
        else:
            self.counts["never ran"] += not life.node
            self._arrive(replace(pod, scheduler=profile_for(self._engine, pod.scheduler)), life)

    def _arrive(self, pod: Pod, life: Life) -> None:
        self._ours.add(pod.uid)
        self._unplaced.add(pod.uid)
        self._apply(Changed(replace(pod, status=None) if pod.status else pod))
        if not _runs_its_time(pod, life):
            self._end_as_recorded(pod.uid, life, 0)

    def _end_as_recorded(self, uid: str, life: Life, delay: int) -> None:
        for time, step in life.ending:
            self._at(time + delay, partial(self._end, uid, step))

    def _carry_out(self, decision: Decision) -> None:
        # The binder's results matter to the queue only for a gang, and to the table for devices.
        is_plain = not (decision.gang or decision.devices)
        uid, apply = decision.pod.uid, self._engine.ledger.apply if is_plain else self._apply
        for victim in decision.victims:
            self._preempt(self._pods[victim.uid])
        if decision.node:
            self._unplaced.discard(uid)
            apply(BindFinished(decision.id, uid, decision.time, "bound"))
            self._at(self._now + self._lives[uid].latency, partial(self._start, decision))
        apply(Announced(decision.id))
        if decision.deallocation:
            key = f"{decision.pod.namespace}/{decision.deallocation.claim}"
            claim = self._engine.cluster.objects(ResourceClaim)[key]
            self._apply(Changed(replace(claim, allocation=None, reserved_for=())))

    def _start(self, decision: Decision) -> None:
        pod, time = self._pods.get(decision.pod.uid), moment(self._now)
        if pod is None or pod.terminating or pod.finished:
            return
        life, node = self._lives[pod.uid], decision.node
        if node != life.node:
            self.counts["elsewhere"] += bool(life.node)
            self.first_difference = self.first_difference or time
        is_late = abs(self._now - life.placed) > _USAGE_WAKE_SECONDS * SECOND
        if (node != life.node or is_late) and self._engine.ledger.topologies and shape_of(pod):
            self.numa.distrust(node)
            self.numa.distrust(life.node)
        started = time - _LONG_ENOUGH if node in self.numa.predicted else time
        pod = self._claims.reserve(pod, decision)
        times = {"scheduled": time, "started": started, "initialized": time}
        self._apply(Changed(replace(pod, node=node, phase="Running", **times)))
        if _runs_its_time(pod, life):
            self._end_as_recorded(pod.uid, life, self._now - life.placed)
        if node not in self._engine.ledger.nodes:
            self._displace(node or "")

    def _end(self, uid: str, step: Step) -> None:
        if (pod := self._pods.get(uid)) is None:
            return
        self._unplaced.discard(uid)
        if step == "terminating":
            self._apply(Changed(replace(pod, terminating=True)))
            return
        self._apply(Removed("Pod", uid) if step == "removed" else Changed(replace(pod, phase=step)))
        self._claims.release(pod)
        self._overdue.discard(uid)
        while self._postponed and not self._overdue:
            self._apply(self._postponed.popitem()[1])

    def _preempt(self, victim: Pod) -> None:
        life = self._lives[victim.uid]
        if victim.terminating:
            return
        self.tally.preemptions += 1
        self._victims.add(victim.uid)
        left = life.left
        grace = left - life.preempted if left and life.preempted else GRACE_SECONDS * SECOND
        self._evict(victim, grace)

    def _displace(self, node: str) -> None:
        """A pod that was on that node in the record too ends as it did there."""
        table = self._engine.cluster.table
        pods = table.pods_on[table.row_of[node]].values() if node in table.row_of else ()
        for pod in sorted(pods, key=lambda pod: pod.uid):
            if pod.node and self._lives[pod.uid].node != node and not pod.terminating:
                self.counts["displaced"] += 1
                self._evict(self._pods[pod.uid], 0)

    def _evict(self, pod: Pod, grace: int) -> None:
        """If the record has it preempted or evicted too, the record also has its replacement."""
        life = self._lives[pod.uid]
        if pod.uid not in self._ours:
            self._ours.add(pod.uid)
            self._end_as_recorded(pod.uid, life, 0)
        self._end(pod.uid, "terminating")
        self._at(self._now + grace, partial(self._end, pod.uid, "removed"))
        is_replaced = life.preempted and life.ending
        if pod.controller and not (is_replaced or is_node_agent(pod)):
            self.counts["replaced"] += 1
            self._at(self._now, partial(self._replace, pod, life))

    def _replace(self, old: Pod, life: Life) -> None:
        uid, objects = f"{old.uid}-{next(self._serials)}", self._engine.cluster.objects
        self._lives[uid] = life = replace(life, latency=0)
        times = {"created": moment(self._now), "scheduled": None, "started": None}
        scheduler = profile_for(self._engine, old.scheduler)
        pod = replace(successor(old), uid=uid, scheduler=scheduler, terminating=False, **times)
        pod, claims = from_templates(pod, objects(ResourceClaimTemplate), objects(ResourceClaim))
        for claim in claims:
            self._apply(Changed(claim))
        self._arrive(pod, life)


def _runs_its_time(pod: Pod, life: Life) -> bool:
    """Whether it ends as long after its start as it did, and not at the time when it did."""
    is_service = pod.controller is not None and pod.controller.kind in _SERVICES
    return bool(life.node) and not (is_service or life.preempted or life.disrupted)
