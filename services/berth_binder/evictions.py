"""Deletes a decision's victims."""

from datetime import UTC, datetime

from berth.events.types import EvictionFinished
from berth.kube.client import STRATEGIC_MERGE_PATCH
from berth.model.decision import Decision, PodRef
from berth_binder.bindings import pod_path
from berth_binder.sender import Sender

# The second is the UID precondition failing: the name now belongs to another pod.
_ALREADY_GONE = (404, 409)


async def evict(sender: Sender, decision: Decision, victim: PodRef) -> EvictionFinished:
    # Job controllers read this to tell a disruption from a failure.
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": f"{decision.profile}: preempting to accommodate a higher priority pod",
        "lastTransitionTime": decision.time,
    }
    patch = {"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}}
    path = pod_path(victim)
    await sender.send("PATCH", f"{path}/status", patch, content_type=STRATEGIC_MERGE_PATCH)
    reply = await sender.send("DELETE", path, {"preconditions": {"uid": victim.uid}})
    assert reply is not None
    if reply.ok or reply.status in _ALREADY_GONE:
        return EvictionFinished(decision.id, victim, datetime.now(UTC), "deleted")
    return EvictionFinished(decision.id, victim, datetime.now(UTC), "refused", reply.message)
