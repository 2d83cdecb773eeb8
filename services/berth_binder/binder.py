"""One term as the binder: carries out each open decision, and logs how it went."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NoReturn

import structlog
from structlog.contextvars import bind_contextvars

from berth.bus.outbox import Outbox
from berth.events.batch import Batch
from berth.events.ledger import Ledger
from berth.events.types import Announced, BindFinished, Decided, OpenDecision, Position
from berth.kube.client import KubeClient
from berth.model.decision import Decision
from berth.runtime.health import Health
from berth.runtime.retry import together
from berth_binder.bindings import Bindings, finished, is_on_its_node
from berth_binder.closures import Closures
from berth_binder.conditions import mark_unscheduled
from berth_binder.evictions import evict
from berth_binder.giving_way import GivingWay
from berth_binder.lanes import Lanes
from berth_binder.notices import Notice, announce, notice_of, notice_to_victim
from berth_binder.outcomes import report_bind
from berth_binder.sender import Sender
from berth_binder.volumes import Volumes

_CONDITION_CONCURRENCY = 32
# A pod whose writes keep failing must not hold up the conditions of the others.
_CONDITION_PATIENCE_SECONDS = 2
_EVENT_CONCURRENCY = 64
# A retry with the same result is no new decision, yet its Event must not expire while it waits.
_REMINDER_INTERVAL = timedelta(minutes=25)

_log = structlog.get_logger()


class Binder:
    def __init__(
        self, client: KubeClient, health: Health, bindings: Bindings, ledger: Ledger, outbox: Outbox
    ) -> None:
        self._ledger = ledger
        self._outbox = outbox
        self._closures = Closures(ledger)
        self._lanes = Lanes()
        self._bindings = bindings
        self._volumes = Volumes(client, health, ledger, bindings.gate)
        self._conditions = Sender(client, health, _CONDITION_CONCURRENCY, bindings.gate)
        self._events = Sender(client, health, _EVENT_CONCURRENCY)
        self._late_conditions = GivingWay(_CONDITION_CONCURRENCY // 2, self._binds_are_waiting)
        self._late_events = GivingWay(_EVENT_CONCURRENCY, self._binds_are_waiting)

    async def run(self, batches: AsyncIterator[Batch]) -> NoReturn:
        for entry in self._ledger.open.values():
            # The last binder may have sent it, so it cannot be withdrawn.
            self._start(entry, objection=lambda: None)
        await together(
            self._lanes.run(),
            self._late_conditions.run(),
            self._late_events.run(),
            self._follow(batches),
            self._remind(),
        )

    def _binds_are_waiting(self) -> bool:
        return self._bindings.sender.saturated

    async def _follow(self, batches: AsyncIterator[Batch]) -> None:
        async for batch in batches:
            for offset, event in enumerate(() if batch.is_checkpoint else batch.events()):
                self._closures.note(event, Position(batch.sequence, offset))
                self._ledger.apply(event)
                self._volumes.note(event)
                if isinstance(event, Decided) and event.decision.outcome != "observed":
                    objection = partial(self._closures.objection, event)
                    self._start(OpenDecision(event.decision), objection)

    def _start(self, entry: OpenDecision, objection: Callable[[], str | None]) -> None:
        self._lanes.add(entry.decision.pod.uid, partial(self._carry_out, entry, objection))

    async def _carry_out(self, entry: OpenDecision, objection: Callable[[], str | None]) -> None:
        decision, result = entry.decision, entry.result
        bind_contextvars(decision=decision.id)
        if decision.node and result is None:
            began = time.time_ns()
            result = await self._bind(decision, objection)
            self._outbox.put(result, urgent=result.result == "failed")
            report_bind(decision, self._ledger.pods.get(decision.pod.uid), result, began)
        failure = _failure(decision, result)
        notices = [notice_of(decision, failure)]
        if failure is None:
            self._announce(decision, notices)
        elif decision.nominated or decision.victims:
            await self._mark_unscheduled(decision, failure)
            self._announce(decision, notices + await self._evict_victims(decision))
        else:
            self._late_conditions.add(partial(self._report_failure, decision, failure))

    async def _report_failure(self, decision: Decision, failure: str) -> None:
        done = asyncio.Event()

        async def report() -> None:
            await self._mark_unscheduled(decision, failure)
            self._announce(decision, [notice_of(decision, failure)])
            done.set()

        # In the pod's lane, or the condition could land after a later decision's Binding.
        self._lanes.add(decision.pod.uid, report)
        with suppress(TimeoutError):
            async with asyncio.timeout(_CONDITION_PATIENCE_SECONDS):
                await done.wait()

    async def _mark_unscheduled(self, decision: Decision, failure: str) -> None:
        is_latest = partial(self._is_latest, decision)
        if is_latest():
            pod = self._ledger.pods[decision.pod.uid]
            await mark_unscheduled(self._conditions, decision, pod, failure, is_latest)

    def _announce(self, decision: Decision, notices: list[Notice]) -> None:
        async def write() -> None:
            for notice in notices:
                await announce(self._events, notice)
            self._outbox.put(Announced(decision.id), urgent=False)

        self._late_events.add(write)

    async def _bind(self, decision: Decision, objection: Callable[[], str | None]) -> BindFinished:
        if decision.volumes:
            # A claim cannot be taken back, so none is written for a Binding already withdrawn.
            if withdrawn := objection():
                return finished(decision, f"Binding withdrawn: {withdrawn}")
            if failure := await self._volumes.bind(decision):
                # An earlier binder may have seen the volumes bound, and sent the Binding.
                landed = await is_on_its_node(self._bindings.sender, decision)
                return finished(decision, None if landed else failure)
        return await self._bindings.bind(decision, objection)

    async def _evict_victims(self, decision: Decision) -> list[Notice]:
        evictions = await asyncio.gather(
            *(evict(self._bindings.sender, decision, victim) for victim in decision.victims)
        )
        for eviction in evictions:
            self._outbox.put(eviction)
            _log.info("preempted", victim=str(eviction.victim), result=eviction.result)
        return [notice_to_victim(decision, e.victim) for e in evictions if e.result == "deleted"]

    def _is_latest(self, decision: Decision) -> bool:
        pod = self._ledger.pods.get(decision.pod.uid)
        standing = self._ledger.standing.get(decision.pod.uid, decision)
        return pod is not None and pod.awaits_node and standing.id == decision.id

    async def _remind(self) -> NoReturn:
        while True:
            now = datetime.now(UTC)
            for decision in self._ledger.standing.values():
                old = now - decision.time > _REMINDER_INTERVAL
                if old and decision.node is None and self._is_latest(decision):
                    notice = notice_of(decision, decision.message)
                    key = f"{notice.key}-{int(now.timestamp()) // _REMINDER_INTERVAL.seconds}"
                    reminder = notice._replace(key=key, time=now)
                    self._late_events.add(partial(announce, self._events, reminder))
            await asyncio.sleep(_REMINDER_INTERVAL.seconds)


def _failure(decision: Decision, result: BindFinished | None) -> str | None:
    if result is None:
        return decision.message
    return result.message if result.result == "failed" else None
