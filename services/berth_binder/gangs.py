"""Holds back a gang's Bindings until every member that it needs is ready for its own.

If one cannot be, all are withdrawn, and their results go into one batch: the core must never see
a part of the gang still reserved, and place another member on the strength of that.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from berth.bus.outbox import Outbox
from berth.events.ledger import Ledger
from berth.events.types import BindFinished
from berth.model.decision import Decision
from berth_binder.bindings import WhyWithdraw

MayHaveLanded = Callable[[list[Decision]], Awaitable[bool]]


class GangBarrier:
    def __init__(self, size: int, outbox: Outbox, may_have_landed: MayHaveLanded) -> None:
        self._size, self._outbox, self._may_have_landed = size, outbox, may_have_landed
        self.members: list[Decision] = []
        self._needed_count = 0
        self._arrived: list[tuple[Decision, str | None, WhyWithdraw]] = []
        """The needed members whose volumes and devices are ready, or have failed."""
        self._is_judged = False
        self._results: list[BindFinished] = []
        self._full, self._settled, self._logged = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.withdrawn: str | None = None
        """Why no Binding is sent. It is known once `wait` returns."""

    def join(self, decision: Decision) -> None:
        self.members.append(decision)
        self._needed_count += _is_needed(decision)
        if len(self.members) == self._size:
            self._full.set()

    async def wait(
        self, decision: Decision, failure: str | None, why_withdraw: WhyWithdraw
    ) -> None:
        """`failure` is why the member's volumes or devices are not ready, if they are not."""
        if _is_needed(decision):
            self._arrived.append((decision, failure, why_withdraw))
        await self._full.wait()
        if len(self._arrived) == self._needed_count and not self._is_judged:
            self._is_judged = True
            faults = (
                f"member {each.pod.name} of its gang cannot be bound: {fault}"
                for each, own, why in self._arrived
                if (fault := own or why())
            )
            fault = next(faults, None)
            if fault and not await self._may_have_landed(self.members):
                self.withdrawn = fault
            self._settled.set()
        await self._settled.wait()

    async def log_withdrawal(self, result: BindFinished) -> None:
        self._results.append(result)
        if len(self._results) == self._size:
            self._outbox.put_together(self._results)
            self._logged.set()
        await self._logged.wait()


class GangBarriers:
    def __init__(self, ledger: Ledger, outbox: Outbox, may_have_landed: MayHaveLanded) -> None:
        self._outbox, self._may_have_landed = outbox, may_have_landed
        self._filling: dict[str, GangBarrier] = {}
        unfinished = [entry.decision for entry in ledger.open.values() if entry.result is None]
        placed = Counter(each.gang.id for each in unfinished if each.gang and each.node)
        self._passed = {
            each.gang.id
            for each in unfinished
            if each.gang and placed[each.gang.id] < each.gang.fit
        }
        """No result is logged before the barrier, so the previous binder had passed these."""

    def of(self, decision: Decision) -> GangBarrier | None:
        """Call once for each decision that has a node and no result."""
        gang = decision.gang
        if gang is None or gang.id in self._passed:
            return None
        new = GangBarrier(gang.fit, self._outbox, self._may_have_landed)
        barrier = self._filling.pop(gang.id, new)
        barrier.join(decision)
        if len(barrier.members) < gang.fit:
            self._filling[gang.id] = barrier
        return barrier


def _is_needed(member: Decision) -> bool:
    return member.gang is not None and not member.gang.spare
