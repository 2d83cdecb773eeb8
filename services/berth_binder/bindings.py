"""Sends a decision's Binding, and finds out for certain whether the pod was bound.

A refusal applies only to the request that it answers. An earlier request that got no answer, or
one that the previous binder sent, may have passed admission and still be on its way to etcd, and
Kubernetes cannot fence it. So the node stays reserved and the Binding is repeated, until the pod
is bound or gone, or a refusal comes after the API server must have timed out all such requests.
"""

import asyncio
import math
import time
from collections.abc import Callable
from datetime import UTC, datetime

import structlog

from berth.events.ledger import Ledger
from berth.events.types import BindFinished
from berth.model.decision import Decision
from berth.model.pod import DECISION_ANNOTATION
from berth.runtime.retry import Backoff
from berth_binder.pods import is_on_its_node, pod_path, read_placement
from berth_binder.sender import BINDING, RETRY_SECONDS, ApiServer, Sender, is_final, one_line

# The default of kube-apiserver's --request-timeout. It gives a create only 34 s of that.
REQUEST_LIFETIME_SECONDS = 60
_REPEAT_SECONDS = (1, 10)

_log = structlog.get_logger()

WhyWithdraw = Callable[[], str | None]
"""Why the Binding should be withdrawn, if it should."""
Warn = Callable[[Decision, str], None]
"""Writes an Event that says why a Binding is failing while its node stays reserved."""


def finished(decision: Decision, failure: str | None) -> BindFinished:
    if failure is None:
        return BindFinished(decision.id, decision.pod.uid, datetime.now(UTC), "bound")
    return BindFinished(
        decision.id, decision.pod.uid, datetime.now(UTC), "failed", one_line(failure)
    )


class Bindings:
    def __init__(self, api: ApiServer, ledger: Ledger) -> None:
        self.sender = Sender(api, BINDING)
        self._ledger = ledger
        self._inherited = set(ledger.open)
        """Ids of decisions whose Bindings the previous binder may have sent."""
        self._took_over_at = time.monotonic()

    async def bind(self, decision: Decision, why_withdraw: WhyWithdraw, warn: Warn) -> BindFinished:
        """`why_withdraw` may withdraw the Binding, but only until it is first sent."""
        is_inherited = decision.id in self._inherited
        unanswered_at = self._took_over_at if is_inherited else -math.inf
        return await self._send(decision, why_withdraw, warn, unanswered_at)

    async def may_have_landed(self, gang: list[Decision]) -> bool:
        """Whether the previous binder bound any of them. It waits until none can still land."""
        if gang[0].id not in self._inherited:
            return False
        await asyncio.sleep(self._took_over_at + REQUEST_LIFETIME_SECONDS - time.monotonic())
        return any(await asyncio.gather(*(is_on_its_node(self.sender, each) for each in gang)))

    async def _send(
        self, decision: Decision, why_withdraw: WhyWithdraw, warn: Warn, unanswered_at: float
    ) -> BindFinished:
        """`unanswered_at` is when we last stopped waiting for a request that may still land."""
        pod, withdrawn, was_sent = decision.pod, None, unanswered_at > -math.inf

        def wanted() -> bool:
            nonlocal withdrawn, was_sent
            withdrawn, was_sent = None if was_sent else why_withdraw(), True
            # No request can bind a deleted pod, but a slow webhook would still delay the refusal.
            if pod.uid not in self._ledger.pods:
                withdrawn = f'pod "{pod.name}" is gone'
            return withdrawn is None

        def on_unanswered() -> None:
            nonlocal unanswered_at
            unanswered_at = time.monotonic()

        backoff, retry_seconds = Backoff(*_REPEAT_SECONDS), RETRY_SECONDS
        while reply := await self.sender.send(
            pod.namespace,
            "POST",
            f"{pod_path(pod)}/binding",
            _binding(decision),
            wanted=wanted,
            on_unanswered=on_unanswered,
            retry_seconds=retry_seconds,
        ):
            if reply.ok:
                return finished(decision, None)
            is_refused = is_final(reply)
            failure = f"Binding {'rejected' if is_refused else 'unanswered'}: {reply.message}"
            if unanswered_at == -math.inf and reply.is_from_admission:
                return finished(decision, failure)
            # Before the read, or an earlier request could land between the read and this check.
            may_land = time.monotonic() - unanswered_at < REQUEST_LIFETIME_SECONDS
            node = await read_placement(self.sender, pod)
            if node == decision.node:
                return finished(decision, None)
            if node != "" or (is_refused and not may_land):
                return finished(decision, failure)
            if retry_seconds:  # Only on the first pass.
                _log.warning("Binding in doubt", pod=str(pod), reason=one_line(failure))
            warn(decision, failure)
            retry_seconds = 0
            await backoff.pause()
        return finished(decision, f"Binding withdrawn: {withdrawn}")


def _binding(decision: Decision) -> object:
    pod = decision.pod
    return {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {
            "name": pod.name,
            "namespace": pod.namespace,
            "uid": pod.uid,
            "annotations": {DECISION_ANNOTATION: decision.id},
        },
        "target": {"kind": "Node", "name": decision.node},
    }
