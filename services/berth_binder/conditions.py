"""The PodScheduled=False condition, which `kubectl describe` shows and autoscalers act on."""

from collections.abc import Callable

import structlog

from berth.kube.client import STRATEGIC_MERGE_PATCH
from berth.model.decision import Decision
from berth.model.pod import Pod
from berth_binder.bindings import pod_path
from berth_binder.sender import Sender

_POD_GONE_OR_REPLACED = (404, 409, 422)

_log = structlog.get_logger()


async def mark_unscheduled(
    sender: Sender, decision: Decision, pod: Pod, message: str, is_latest: Callable[[], bool]
) -> None:
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable" if decision.outcome == "unschedulable" else "SchedulerError",
        "message": message,
        "observedGeneration": pod.generation,
        # The pod has never been scheduled, and a later attempt must not move this time.
        "lastTransitionTime": pod.created,
    }
    status = {"conditions": [condition], "nominatedNodeName": decision.nominated}
    reply = await sender.send(
        "PATCH",
        f"{pod_path(decision.pod)}/status",
        {"metadata": {"uid": pod.uid}, "status": status},
        content_type=STRATEGIC_MERGE_PATCH,
        wanted=lambda _: is_latest(),
    )
    if reply and not reply.ok and reply.status not in _POD_GONE_OR_REPLACED:
        _log.warning("condition refused", decision=decision.id, reason=reply.message)
