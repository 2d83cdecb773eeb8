"""Acts on each open decision in the log, and logs the result.

A placement has its reservations written (`prebind`) and then its Binding sent (`bindings`). A
preemption has its victims deleted (`evictions`). Every decision ends with the pod's condition or
an Event (`status_reporter`). One pod's decisions are handled in order, and all pods concurrently.
The members of a gang wait for one another before their Bindings (`gangs`).
"""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import NoReturn

import structlog
from structlog.contextvars import bind_contextvars

from berth.bus.outbox import Outbox
from berth.events.batch import Batch
from berth.events.ledger import Ledger
from berth.events.types import (
    BindFinished,
    Changed,
    Decided,
    Event,
    EvictionFinished,
    OpenDecision,
    Position,
    Removed,
)
from berth.model.decision import Decision, PodRef
from berth.model.node import CORDON, Node
from berth.model.pod import Pod, tolerated
from berth.runtime.retry import together
from berth.runtime.telemetry import meter
from berth.runtime.tracing import traces
from berth_binder.bindings import Bindings, WhyWithdraw, finished
from berth_binder.evictions import Evictions
from berth_binder.gangs import GangBarrier, GangBarriers
from berth_binder.pods import is_on_its_node
from berth_binder.prebind import PreBind
from berth_binder.sender import ApiServer
from berth_binder.status_reporter import StatusReporter
from berth_binder.volcano_status import VolcanoStatus
from berth_binder.work_queues import SerialQueues

_SECONDS = [0.001 * 2**power for power in range(20)]

_log = structlog.get_logger()
_attempt_seconds = meter.create_histogram(
    "scheduler_scheduling_attempt_duration_seconds",
    description="From a decision to the answer to its Binding, by result.",
    explicit_bucket_boundaries_advisory=_SECONDS,
)
_pod_seconds = meter.create_histogram(
    "scheduler_pod_scheduling_sli_duration_seconds",
    description="From a pod's creation, which Kubernetes gives to the second, to its Binding.",
    explicit_bucket_boundaries_advisory=_SECONDS,
)


class Binder:
    def __init__(
        self,
        api: ApiServer,
        bindings: Bindings,
        ledger: Ledger,
        outbox: Outbox,
        *,
        volcano_status: bool = False,
    ) -> None:
        self._ledger = ledger
        self._outbox = outbox
        self._cordons = _Cordons(ledger)
        self._pod_queues = SerialQueues()
        self._bindings = bindings
        self._prebind = PreBind(api, ledger)
        self._barriers = GangBarriers(ledger, outbox, bindings.may_have_landed)
        self._volcano = VolcanoStatus(api, ledger) if volcano_status else None
        self._evictions = Evictions(api, ledger)
        self._reporter = StatusReporter(
            api,
            self._is_in_burst,
            lambda: bindings.sender.is_busy,
            ledger,
            outbox,
            self._pod_queues,
        )

    async def run(self, batches: AsyncIterator[Batch]) -> NoReturn:
        for entry in self._ledger.open.values():
            # The previous binder may have sent its Binding, so it cannot be withdrawn.
            self._start(entry, why_withdraw=lambda: None)
        volcano = [self._volcano.run()] if self._volcano else []
        await together(
            self._pod_queues.run(), self._reporter.run(), self._follow(batches), *volcano
        )

    async def _follow(self, batches: AsyncIterator[Batch]) -> None:
        async for batch in batches:
            for offset, event in enumerate(() if batch.is_checkpoint else batch.events()):
                self._cordons.track(event, Position(batch.sequence, offset))
                self._ledger.apply(event)
                self._prebind.notify(event)
                if self._volcano:
                    self._volcano.notify(event)
                if isinstance(event, Decided) and event.decision.outcome != "observed":
                    why_withdraw = partial(self._cordons.why_withdraw, event)
                    self._start(OpenDecision(event.decision), why_withdraw)

    def _is_in_burst(self, namespace: str) -> bool:
        senders = (self._bindings.sender, self._prebind.claims)
        return any(each.is_in_burst(namespace) for each in senders)

    def _start(self, entry: OpenDecision, why_withdraw: WhyWithdraw) -> None:
        self._pod_queues.add(entry.decision.pod.uid, partial(self._execute, entry, why_withdraw))

    async def _execute(self, entry: OpenDecision, why_withdraw: WhyWithdraw) -> None:
        decision, result = entry.decision, entry.result
        bind_contextvars(decision=decision.id)
        if decision.deallocation:
            await self._prebind.claims.deallocate(decision.pod, decision.deallocation)
        if decision.node and result is None:
            began = time.time_ns()
            if barrier := self._barriers.of(decision):
                result = await self._bind_member(decision, why_withdraw, barrier)
            else:
                result = await self._bind(decision, why_withdraw)
            if result.result == "failed":
                # Before the result is logged, so that a restart in between does it again.
                await self._prebind.unreserve(decision)
            if barrier and barrier.withdrawn:
                await barrier.log_withdrawal(result)
            else:
                self._outbox.put(result, urgent=result.result == "failed")
            _record_metrics(decision, self._ledger.pods.get(decision.pod.uid), result, began)
        if result is not None and result.result == "bound":
            self._reporter.report_bound(decision)
        elif result is not None:
            await self._reporter.report_failure_now(decision, result.message)
            self._reporter.close(decision)
        elif decision.nominated or decision.victims:
            await self._reporter.report_failure_now(decision, decision.message)
            # Not in the pod's queue: a victim's slow webhook must not hold up a later Binding.
            self._pod_queues.add(decision.id, partial(self._preempt, decision))
        else:
            self._reporter.report_failure(decision, decision.message)

    async def _bind(self, decision: Decision, why_withdraw: WhyWithdraw) -> BindFinished:
        if decision.reservations and (early := await self._reserve(decision, why_withdraw)):
            return early
        return await self._bindings.bind(decision, why_withdraw, self._reporter.warn)

    async def _bind_member(
        self, decision: Decision, why_withdraw: WhyWithdraw, barrier: GangBarrier
    ) -> BindFinished:
        def why_not() -> str | None:
            pod = self._ledger.pods.get(decision.pod.uid)
            return "it is being deleted" if pod is None or pod.terminating else why_withdraw()

        early = await self._reserve(decision, why_withdraw) if decision.reservations else None
        await barrier.wait(decision, early.message if early else None, why_not)
        if early or barrier.withdrawn:
            return early or finished(decision, f"Binding withdrawn: {barrier.withdrawn}")
        # A cordon that comes from now on is too late: it would leave the gang short.
        is_spare = decision.gang is not None and decision.gang.spare
        withdraw: WhyWithdraw = why_withdraw if is_spare else lambda: None
        return await self._bindings.bind(decision, withdraw, self._reporter.warn)

    async def _reserve(self, decision: Decision, why_withdraw: WhyWithdraw) -> BindFinished | None:
        """None once its reservations are ready, and a Binding is to be sent."""
        # Some writes cannot be taken back, so make none for a Binding already withdrawn.
        if withdrawn := why_withdraw():
            return finished(decision, f"Binding withdrawn: {withdrawn}")
        if failure := await self._prebind.run(decision):
            # An earlier binder may have found the reservations ready, and sent the Binding.
            landed = await is_on_its_node(self._bindings.sender, decision)
            return finished(decision, None if landed else failure)
        return None

    async def _preempt(self, decision: Decision) -> None:
        results = await asyncio.gather(
            *(self._evict(decision, victim) for victim in decision.victims)
        )
        evictions = [each for each in results if not each.is_withdrawn]
        if refused := next((each for each in evictions if each.result == "refused"), None):
            failure = f"Preemption of {refused.victim} rejected: {refused.message}"
            self._reporter.report_evictions(decision, failure)
        elif evictions:
            self._reporter.report_evictions(decision, None)
        self._reporter.close(decision, [e.victim for e in evictions if e.result == "deleted"])

    async def _evict(self, decision: Decision, victim: PodRef) -> EvictionFinished:
        eviction = await self._evictions.evict(decision, victim)
        self._outbox.put(eviction)
        result = "withdrawn" if eviction.is_withdrawn else eviction.result
        _log.info("preempted", victim=str(victim), result=result)
        await self._evictions.unmark(decision, victim)
        return eviction


class _Cordons:
    """When each node was cordoned, so that a Binding decided before that can be withdrawn."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._cordoned_at: dict[str, Position] = {}

    def track(self, event: Event, position: Position) -> None:
        """Call before the ledger folds the event."""
        match event:
            case Changed(object=Node(unschedulable=True) as node):
                before = self._ledger.nodes.get(node.name)
                if before is None or not before.unschedulable:
                    self._cordoned_at[node.name] = position
            case Changed(object=Node(name=name)) | Removed(kind="Node", key=name):
                self._cordoned_at.pop(name, None)

    def why_withdraw(self, decided: Decided) -> str | None:
        """A cordon that the core had already seen is no reason: the pod or profile allowed it."""
        name = decided.decision.node or ""
        if name not in self._ledger.nodes:
            return f"node {name} is gone"
        pod = self._ledger.pods.get(decided.decision.pod.uid)
        unseen = self._cordoned_at.get(name, decided.as_of) > decided.as_of
        if unseen and pod and not tolerated(CORDON, pod.tolerations):
            return f"node {name} was cordoned"
        return None


def _record_metrics(decision: Decision, pod: Pod | None, result: BindFinished, began: int) -> None:
    fault = result.message if result.result == "failed" else None
    labels = {"result": "scheduled" if fault is None else "error", "profile": decision.profile}
    _attempt_seconds.record(max(0, (result.time - decision.time).total_seconds()), labels)
    traces.bound(decision.pod.uid, decision.id, began, fault)
    if fault is not None:
        _log.warning("not bound", pod=str(decision.pod), node=decision.node, reason=fault)
    elif pod and pod.created:
        _pod_seconds.record(max(0, (result.time - pod.created).total_seconds()))
