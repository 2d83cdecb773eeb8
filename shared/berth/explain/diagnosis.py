"""Names the one cause for which a pod waits."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.plugin import AttemptError
from berth.explain.answer import Advice, Diagnosis
from berth.explain.case import Finding
from berth.explain.causes import find_cause
from berth.explain.context import PodContext, profile_for
from berth.explain.filter_results import FilterResults
from berth.explain.gangs import GangCase
from berth.explain.unread import unread_reasons
from berth.model.decision import Decision
from berth.model.pod import Pod
from berth.words import listed

_LABELS_OF_ONE_REPLICA = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)


def diagnose(
    engine: Engine, pod: Pod, now: datetime, latest: Decision | None = None
) -> Diagnosis | None:
    """None if some node can take the pod. It runs the filters, and tries no changes.

    The pod may be any scheduler's. `latest` is its last decision, for the extenders' replies.
    """
    profile = profile_for(engine, pod.scheduler)
    context = PodContext(engine, replace(pod, node=None), profile, now, latest)
    if unknown := cannot_tell(engine, pod):
        return unknown
    try:
        found = finding_for(context)
    except AttemptError as error:
        return Diagnosis("error", str(error))
    return found.diagnosis if found else None


def finding_for(context: PodContext) -> Finding | None:
    if gang := GangCase.of(context):
        return gang.finding
    results = FilterResults(context, steered=False)
    return None if results.feasible.any() else find_cause(results)


def shape_of(pod: Pod, engine: Engine) -> bytes:
    """What replicas, or a gang's members, have in common, so that only one need be diagnosed."""
    if pod.gang and not pod.gates and engine.ledger.config:
        gang = engine.unmet_gang(pod, profile_for(engine, pod.scheduler))
        # Under another scheduler, a gang that is held may be no reason: see `GangCase.of`.
        if gang and (engine.gang_profile([pod.scheduler]) or not (gang.hold or gang.is_incomplete)):
            return gang.key.encode()
    if pod.uid in engine.ledger.nominations:
        return pod.uid.encode()
    labels = {key: value for key, value in pod.labels.items() if key not in _LABELS_OF_ONE_REPLICA}
    return msgspec.json.encode(
        replace(pod, name="", uid="", created=None, status=None, labels=labels)
    )


def advice_for(found: Finding) -> Advice | None:
    """The costly part. It disturbs the state that `FilterResults` words its details from."""
    return next(filter(None, (remedy() for remedy in found.remedies)), None)


def cannot_tell(engine: Engine, pod: Pod) -> Diagnosis | None:
    reasons = unread_reasons(engine.ledger, "why", [pod])
    return (
        Diagnosis(
            "cannot-tell",
            f"cannot tell why, as {listed(reasons, len(reasons))}",
            {"unread": listed(reasons, len(reasons))},
        )
        if reasons
        else None
    )
