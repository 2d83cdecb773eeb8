"""Reports each decision in Kubernetes, by the pod's PodScheduled condition and by Events.

Once those writes are answered it logs `Announced`, which closes the decision. A write that was
refused does not keep the decision open. It is retried from memory for as long as the pod waits,
because a scheduling retry with the same result makes no new decision that would repeat it.
"""

import asyncio
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import NoReturn

import structlog

from berth.bus.outbox import Outbox
from berth.events.ledger import Ledger
from berth.events.types import Announced
from berth.model.decision import Decision, PodRef
from berth.model.pod import Pod
from berth.runtime.retry import together
from berth_binder.kube_events import (
    RENEWAL_SECONDS,
    EventWriter,
    KubeEvent,
    PodEvents,
    event_for,
    event_for_victim,
)
from berth_binder.pods import patch_status
from berth_binder.sender import CONDITION, EVENT, ApiServer, Sender, one_line
from berth_binder.work_queues import DeferredWrites, SerialQueues

_RESYNC_SECONDS = 10
# Retries per resync, in a namespace where every write of that kind fails.
_RETRIES_MAX = 8
# Waiting pods taken over from an earlier binder, per namespace. They have a queue of their own,
# so that no new decision waits behind them.
_ADOPTIONS_AT_ONCE = 4
_POD_GONE_OR_REPLACED = (404, 409, 422)
# Kubernetes' limit on a condition's message in its newer kinds. A pod's need only fit in etcd.
_MESSAGE_BYTES_MAX = 32 * 1024

_Done = Callable[[], None]

_log = structlog.get_logger()


@dataclass(slots=True)
class _WaitingPod:
    decision: Decision
    """The pod's latest decision that failed."""
    failure: str
    events: PodEvents = field(default_factory=PodEvents)
    written_status: object = None
    eviction_refusal: str | None = None
    """Kept across retries that nominate the same node, whose messages would otherwise hide it."""

    @property
    def message(self) -> str:
        return self.eviction_refusal or self.failure


class StatusReporter:
    def __init__(
        self,
        api: ApiServer,
        is_in_burst: Callable[[str], bool],
        is_busy: Callable[[], bool],
        ledger: Ledger,
        outbox: Outbox,
        pod_queues: SerialQueues,
    ) -> None:
        self._ledger, self._outbox, self._pod_queues = ledger, outbox, pod_queues
        self._conditions, self._event_sender = Sender(api, CONDITION), Sender(api, EVENT)
        self._events = EventWriter(self._event_sender)
        # The other half is left for the conditions that are written at once.
        half = CONDITION.limit // 2
        self._condition_queue = DeferredWrites(half, is_in_burst, self._conditions.all_fail)
        # An autoscaler acts on the condition, so only Events give way to other namespaces' pods.
        self._event_queue = DeferredWrites(
            EVENT.limit, lambda each: is_busy() or is_in_burst(each), self._event_sender.all_fail
        )
        self._adoptions = DeferredWrites(_ADOPTIONS_AT_ONCE, is_in_burst, lambda _: False)
        self._waiting: dict[str, _WaitingPod] = {}
        """By UID. Those retried longest ago come first."""

    async def run(self) -> NoReturn:
        await together(
            self._condition_queue.run(),
            self._event_queue.run(),
            self._adoptions.run(),
            self._keep_resyncing(),
        )

    def report_bound(self, decision: Decision) -> None:
        """Queues the Scheduled Event, after which the decision is closed."""
        self._queue_event(event_for(decision, None), self._closer(decision, 1))

    def report_failure(self, decision: Decision, failure: str) -> None:
        """Queues the condition and the Event, then closes. Call only from the pod's queue."""
        pod, done = self._remember(decision, failure), self._closer(decision, 2)
        self._queue_condition(pod, done)
        self._queue_series(pod, done)

    async def report_failure_now(self, decision: Decision, failure: str) -> None:
        """Writes the condition at once and queues the Event. The caller must `close` the decision.

        Call only from the pod's queue, or the condition could land after a later Binding.
        """
        pod = self._remember(decision, failure)
        self._queue_series(pod)
        await self._write_condition(pod)

    def report_evictions(self, decision: Decision, refusal: str | None) -> None:
        """`refusal` is why a victim could not be deleted, or None if none was refused."""
        pod = self._waiting.get(decision.pod.uid)
        if pod and refusal:
            pod.events.observe(_extra_event(decision, refusal))
        if pod and pod.decision.nominated == decision.nominated:
            pod.eviction_refusal = refusal
            self._queue_condition(pod)

    def close(self, decision: Decision, victims: Sequence[PodRef] = ()) -> None:
        """Closes the decision once its pod and its victims have their Events."""
        pod = self._waiting.get(decision.pod.uid)
        done = self._closer(decision, 1 + len(victims))
        for victim in victims:
            self._queue_event(event_for_victim(decision, victim), done)
        if pod:
            self._queue_series(pod, done)
        else:
            done()

    def warn(self, decision: Decision, failure: str) -> None:
        """Queues only an Event: the Binding may still land, and a condition could land after it."""
        pod = self._waiting.setdefault(decision.pod.uid, _WaitingPod(decision, failure))
        pod.events.observe(_extra_event(decision, failure))
        self._queue_series(pod)

    def _remember(self, decision: Decision, failure: str) -> _WaitingPod:
        pod = self._waiting.setdefault(decision.pod.uid, _WaitingPod(decision, failure))
        if decision.nominated != pod.decision.nominated:
            pod.eviction_refusal = None
        pod.decision, pod.failure = decision, failure
        pod.events.observe(event_for(decision, failure))
        return pod

    def _closer(self, decision: Decision, writes: int) -> _Done:
        """A callback that closes the decision once it has been called for each write."""

        def done() -> None:
            nonlocal writes
            writes -= 1
            if not writes:
                self._outbox.put(Announced(decision.id), urgent=False)

        return done

    def _queue_event(self, kube_event: KubeEvent, done: _Done) -> None:
        pod, job = kube_event.pod, partial(self._events.create, kube_event)
        self._event_queue.add(pod.namespace, f"{pod.uid}.{kube_event.key}", job, done)

    def _queue_series(self, pod: _WaitingPod, done: _Done | None = None) -> None:
        ref = pod.decision.pod
        self._event_queue.add(ref.namespace, ref.uid, partial(pod.events.write, self._events), done)

    def _queue_condition(self, pod: _WaitingPod, done: _Done | None = None) -> None:
        ref = pod.decision.pod
        self._condition_queue.add(ref.namespace, ref.uid, partial(self._write_in_order, pod), done)

    async def _write_in_order(self, pod: _WaitingPod) -> None:
        written = asyncio.Event()

        async def write() -> None:
            await self._write_condition(pod)
            written.set()

        # If the pod has been placed since, a pre-bind step may hold up its queue for minutes.
        if not self._ledger.reserved_node(pod.decision.pod.uid):
            self._pod_queues.add(pod.decision.pod.uid, write)
            await written.wait()

    async def _write_condition(self, pod: _WaitingPod) -> None:
        decision = pod.decision
        if not (status := self._status_due(pod)):
            return
        pod.written_status = None  # A write that gets no answer may still land.
        is_latest = partial(self._is_latest, decision)
        reply = await patch_status(self._conditions, decision.pod, status, is_latest)
        if reply is None:
            return
        if reply.ok or (reply.status in _POD_GONE_OR_REPLACED and not reply.is_from_admission):
            pod.written_status = status
        else:
            _log.warning("condition refused", decision=decision.id, reason=one_line(reply.message))

    def _status_due(self, pod: _WaitingPod) -> object:
        decision = pod.decision
        if not self._is_latest(decision):
            return None
        status = _unscheduled_status(decision, self._ledger.pods[decision.pod.uid], pod.message)
        return None if status == pod.written_status else status

    def _is_latest(self, decision: Decision) -> bool:
        standing = self._ledger.standing.get(decision.pod.uid, decision)
        return self._awaits_node(decision.pod.uid) and standing.id == decision.id

    def _awaits_node(self, uid: str) -> bool:
        pod = self._ledger.pods.get(uid)
        return pod is not None and pod.awaits_node

    async def _keep_resyncing(self) -> NoReturn:
        while True:
            for uid, decision in self._ledger.standing.items():
                if self._is_orphan(decision):
                    self._adoptions.add(decision.pod.namespace, uid, partial(self._adopt, decision))
            self._resync()
            await asyncio.sleep(_RESYNC_SECONDS)

    def _is_orphan(self, decision: Decision) -> bool:
        """Whether an earlier binder closed it, so we cannot know if its writes were refused."""
        uid = decision.pod.uid
        if decision.node or uid in self._waiting or decision.id in self._ledger.open:
            return False
        return uid in self._ledger.standing and self._is_latest(decision)

    async def _adopt(self, decision: Decision) -> None:
        if not self._is_orphan(decision):
            return
        self._waiting[decision.pod.uid] = pod = _WaitingPod(decision, decision.message)
        # A decision dated in the future was made on a wrong clock, and may be of any age.
        is_fresh = 0 <= (datetime.now(UTC) - decision.time).total_seconds() < RENEWAL_SECONDS
        pod.events.observe(event_for(decision, pod.message) if is_fresh else _renewal_event(pod))
        await self._write_in_order(pod)
        await pod.events.write(self._events)

    def _resync(self) -> None:
        """Forgets pods that have gone, renews Events, and writes whatever is still unwritten."""
        conditions: Counter[str] = Counter()
        events: Counter[str] = Counter()
        for uid, pod in list(self._waiting.items()):
            if not self._awaits_node(uid):
                del self._waiting[uid]
                continue
            namespace, is_placed = pod.decision.pod.namespace, self._ledger.reserved_node(uid)
            if pod.events.needs_renewal and not is_placed:
                pod.events.observe(_renewal_event(pod))
            needs_condition = not is_placed and self._status_due(pod)
            if needs_condition and _may_retry(self._conditions, namespace, conditions):
                self._queue_condition(pod)
                self._waiting[uid] = self._waiting.pop(uid)
            needs_event = pod.events.is_due(self._events)
            if needs_event and _may_retry(self._event_sender, namespace, events):
                self._queue_series(pod)
                self._waiting[uid] = self._waiting.pop(uid)


def _may_retry(sender: Sender, namespace: str, retries: Counter[str]) -> bool:
    retries[namespace] += 1
    return retries[namespace] <= _RETRIES_MAX or not sender.all_fail(namespace)


def _extra_event(decision: Decision, failure: str) -> KubeEvent:
    """A further Event about a decision, which needs a name of its own."""
    first = event_for(decision, failure)
    return first._replace(key=f"{first.key}-{zlib.crc32(first.note.encode()):x}")


def _renewal_event(pod: _WaitingPod) -> KubeEvent:
    first, now = event_for(pod.decision, pod.message), datetime.now(UTC)
    return first._replace(key=f"{first.key}-{int(now.timestamp()) // RENEWAL_SECONDS}", time=now)


def _unscheduled_status(decision: Decision, pod: Pod, message: str) -> object:
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable" if decision.outcome == "unschedulable" else "SchedulerError",
        "message": one_line(message, _MESSAGE_BYTES_MAX),
        "observedGeneration": pod.generation,
        # The pod has never been scheduled, and a later attempt must not move this time.
        "lastTransitionTime": pod.created,
    }
    return {"conditions": [condition], "nominatedNodeName": decision.nominated}
