"""Pods that are not tried at all: those with a scheduling gate or an unsupported field."""

from functools import partial

from msgspec.structs import replace

from berth.explain.advice.commands import kubectl
from berth.explain.answer import Advice
from berth.explain.case import Case, Finding, finding
from berth.explain.gates import KUEUE, gate_owner
from berth.explain.kueue import Queues
from berth.model.kueue import QUEUE_LABEL
from berth.words import listed


def gated(case: Case) -> Finding:
    gates = case.pod.gates
    queues, context = Queues(case.context.engine.ledger), case.context
    workload = queues.of_pod(case.pod) if KUEUE in map(gate_owner, gates) else None
    if workload and (queued := queues.diagnosis(workload)):
        return Finding(queued, (partial(queues.advice, workload, context.engine, context.now),))
    owner, domain = gate_owner(gates[0]), gates[0].rpartition("/")[0]
    who = owner or (f"a controller of {domain}" if domain else None)
    text = f"it is held by the scheduling gate {gates[0]}"
    text += f", which {who} is expected to lift" if who else ", which only its owner should lift"
    if len(gates) > 1:
        text += f", and by {listed(gates[1:])}"
    return finding("gated", text, partial(_ask_owner, case, who), gate=gates[0])


def _ask_owner(case: Case, who: str | None) -> Advice:
    pod, ungated = case.pod, replace(case.pod, gates=())
    node = case.context.decide(ungated).node
    then = f"fit on {node}" if node else f"still wait: {case.obstacle_of(ungated)}"
    then = f"Once the gate is lifted, it would {then}."
    if who != KUEUE:
        ask = "Find out what that controller waits for." if who else "Find out who set it, and why."
        return Advice("wait", f"{ask} {then}", node)
    queue = f"the queue {pod.labels[QUEUE_LABEL]}" if QUEUE_LABEL in pod.labels else "its queue"
    text = f"Look at {queue} to see why Kueue has not admitted it. {then}"
    kinds = "localqueues.kueue.x-k8s.io,workloads.kueue.x-k8s.io"
    return Advice("check-queue", text, node, (kubectl("-n", pod.namespace, "get", kinds),))


def unsupported(case: Case) -> Finding:
    return finding("unsupported", case.results.summary(), fields=",".join(case.pod.unsupported))
