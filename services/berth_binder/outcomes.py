"""Tells operators how a Binding went: metrics, a span and, if it failed, a line in the log."""

import structlog

from berth.events.types import BindFinished
from berth.model.decision import Decision
from berth.model.pod import Pod
from berth.runtime.telemetry import meter
from berth.runtime.tracing import traces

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


def report_bind(decision: Decision, pod: Pod | None, result: BindFinished, began: int) -> None:
    fault = result.message if result.result == "failed" else None
    labels = {"result": "scheduled" if fault is None else "error", "profile": decision.profile}
    _attempt_seconds.record(max(0, (result.time - decision.time).total_seconds()), labels)
    traces.bound(decision.pod.uid, decision.id, began, fault)
    if fault is not None:
        _log.warning("not bound", pod=str(decision.pod), node=decision.node, reason=fault)
    elif pod and pod.created:
        _pod_seconds.record(max(0, (result.time - pod.created).total_seconds()))
