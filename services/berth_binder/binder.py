"""One term as the binder: carries out each open decision, and logs how it went."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import NoReturn

import structlog
from structlog.contextvars import bind_contextvars

from berth.bus.outbox import Outbox
from berth.events.batch import Batch
from berth.events.ledger import Ledger
from berth.events.types import BindFinished, Decided, OpenDecision, Position
from berth.kube.client import KubeClient
from berth.model.decision import Decision, PodRef
from berth.runtime.health import Health
from berth.runtime.retry import together
from berth_binder.announcer import Announcer
from berth_binder.bindings import Bindings, finished, is_on_its_node
from berth_binder.closures import Closures
from berth_binder.evictions import evict
from berth_binder.lanes import Lanes
from berth_binder.outcomes import report_bind
from berth_binder.volumes import Volumes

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
        self._announcer = Announcer(client, health, bindings, ledger, outbox, self._lanes)

    async def run(self, batches: AsyncIterator[Batch]) -> NoReturn:
        for entry in self._ledger.open.values():
            # The last binder may have sent it, so it cannot be withdrawn.
            self._start(entry, objection=lambda: None)
        await together(self._lanes.run(), self._announcer.run(), self._follow(batches))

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
        if failure is None:
            self._announcer.close(decision, None)
        elif decision.nominated or decision.victims:
            await self._announcer.mark(decision, failure)
            self._announcer.close(decision, failure, await self._evict_victims(decision))
        else:
            self._announcer.refuse(decision, failure)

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

    async def _evict_victims(self, decision: Decision) -> list[PodRef]:
        evictions = await asyncio.gather(
            *(evict(self._bindings.sender, decision, victim) for victim in decision.victims)
        )
        for eviction in evictions:
            self._outbox.put(eviction)
            _log.info("preempted", victim=str(eviction.victim), result=eviction.result)
        return [eviction.victim for eviction in evictions if eviction.result == "deleted"]


def _failure(decision: Decision, result: BindFinished | None) -> str | None:
    if result is None:
        return decision.message
    return result.message if result.result == "failed" else None
