"""Sends a decision's Binding, and finds out for certain what became of it."""

from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
from msgspec import field

from berth.events.types import BindFinished
from berth.kube.client import KubeClient
from berth.model.decision import Decision, PodRef
from berth.model.pod import DECISION_ANNOTATION
from berth.objects.meta import Wire
from berth.runtime.health import Health
from berth_binder.sender import Gate, Sender

_CONCURRENCY = 64


class _Uid(Wire):
    uid: str = ""


class _NodeName(Wire):
    node_name: str = ""


class _Placement(Wire):
    metadata: _Uid
    spec: _NodeName = field(default_factory=_NodeName)


def pod_path(pod: PodRef) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def finished(decision: Decision, failure: str | None) -> BindFinished:
    return BindFinished(
        decision.id,
        decision.pod.uid,
        datetime.now(UTC),
        "bound" if failure is None else "failed",
        failure or "",
    )


class Bindings:
    def __init__(self, client: KubeClient, health: Health, gate: Gate) -> None:
        """`gate` stops a binder that was replaced, or whose log is lost, before each write."""
        self.gate = gate
        self.sender = Sender(client, health, _CONCURRENCY, gate)

    async def bind(self, decision: Decision, objection: Callable[[], str | None]) -> BindFinished:
        """`objection` may withdraw the Binding, but only until it is first sent."""
        pod = decision.pod
        binding = {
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
        withdrawn: str | None = None

        def wanted(tried: bool) -> bool:
            nonlocal withdrawn
            withdrawn = None if tried else objection()
            return withdrawn is None

        reply = await self.sender.send("POST", f"{pod_path(pod)}/binding", binding, wanted=wanted)
        if reply is None:
            return finished(decision, f"Binding withdrawn: {withdrawn}")
        if reply.ok or await is_on_its_node(self.sender, decision):
            return finished(decision, None)
        return finished(decision, f"Binding rejected: {reply.message}")


async def is_on_its_node(sender: Sender, decision: Decision) -> bool:
    """A refusal proves nothing: an earlier copy of the Binding may have landed, unanswered.

    Without an answer either way the reservation has to stand, so this waits for one.
    """
    return await read_placement(sender, decision.pod) == decision.node


async def read_placement(sender: Sender, pod: PodRef) -> str | None:
    """The pod's node, "" if it has none yet, or None if the pod is gone."""
    body = await sender.read(pod_path(pod))
    if body is None:
        return None
    found = msgspec.json.decode(body, type=_Placement)
    return found.spec.node_name if found.metadata.uid == pod.uid else None
