"""`berth why`: finds the pod, chooses the moment to explain, and asks `berth.explain`."""

from collections import Counter
from datetime import datetime
from functools import cache, partial

from msgspec.structs import replace

from berth.errors import InputError
from berth.explain.answer import Explanation, Member, WorkloadPods
from berth.explain.context import PodTimeline
from berth.explain.disruptions import how_it_is_ending
from berth.explain.explaining import explain_decision, explain_state, outline
from berth.explain.gangs import without_members
from berth.explain.kueue import Queues
from berth.explain.missing_pods import MissingPods
from berth.explain.outside import Advised, OutsideCauses, bind_refused, not_starting
from berth.model.decision import Decision
from berth.model.pod import Pod
from berth.questions.finding_pods import Latest, find_pods, groups_in, is_of
from berth.questions.source import (
    PODS_MAX,
    ClusterSource,
    ClusterState,
    PodVersion,
    StateLost,
    engine_of,
)
from berth.questions.workloads import Target, Workload
from berth.words import clock, counted, duration, listed, pod_name

_STATES = ("Pending", "Starting", "Running", "Terminating", "Failed", "Succeeded", "Deleted")


def why(
    source: ClusterSource,
    text: str,
    namespace: str | None,
    node: str | None,
    at: datetime | None = None,
    uid: str | None = None,
) -> Explanation:
    latest = cache(partial(source.state_at, None))
    target, found = find_pods(source, text, namespace, latest)
    if uid and not (found := [each for each in found if each.pod.uid == uid]):
        raise InputError(f"uid: Berth has seen no pod of {str(target)!r} with the UID {uid!r}")
    if at:
        then = source.state_at(at)
        past = _why_then(source, latest, then, target, found, node, uid)
        return replace(past, answer=". ".join((*then.notes, past.answer)))
    if target.kind != "Pod":
        return _why_workload(source, latest, target, found, node)
    explanation = _why_pod(source, latest, found[0], node)
    if len(found) == 1:
        return explanation
    note = f"{counted(len(found) - 1, 'earlier pod')} had this name; `berth history` lists them."
    return replace(explanation, notes=(*explanation.notes, note))


def why_decided(source: ClusterSource, decision_id: str, node: str | None) -> Explanation:
    decision = source.find_decision(decision_id)
    timeline = source.timeline(Pod(decision.pod.name, decision.pod.namespace, decision.pod.uid))
    return _at_decision(source, decision, timeline, node)


def _why_pod(
    source: ClusterSource, latest: Latest, last: PodVersion, node: str | None
) -> Explanation:
    timeline = source.timeline(last.pod)
    found, pod = _as_scheduled(source, latest, last, timeline, node), timeline.pod
    if pod.node and pod.unsupported and found.reconstruction:
        answer = (
            f"{found.pod} is on {pod.node}. Berth cannot tell whether it fits there, because it "
            f"cannot evaluate {listed(pod.unsupported)}."
        )
        found = replace(found, answer=answer, refusal=None, groups=(), node=None)
    found = replace(found, answer=" ".join((found.answer, *timeline.remarks)))
    if last.valid_to:
        return found
    # A source with no history has only the marks that the pods still carry.
    if (
        pod.status
        and not timeline.milestones
        and (ending := how_it_is_ending(latest().ledger, pod))
    ):
        return replace(found, answer=f"{found.pod} was {ending}. {found.answer}")
    failure, cause = _bind_failure(timeline), not_starting(pod)
    if pod.awaits_node and found.current:
        cause = OutsideCauses(latest().ledger).of(pod, found.diagnosis, failure)
    elif pod.awaits_node:
        cause = bind_refused(pod, failure)
    if cause is None:
        return found
    if node is None and found.diagnosis is None:
        # Nodes are not the problem, so scores and what qualifies them would only distract.
        found = replace(found, comparison=None, groups=(), reports=(), notes=())
    lead = f"has not started on {pod.node}" if pod.node else "is Pending"
    return _with_cause(found, f"{found.pod} {lead}", cause)


def _bind_failure(timeline: PodTimeline) -> str:
    """Only the result of the last decision counts, or of the one before a retry now under way."""
    failed, recent = timeline.last("bind-failed"), timeline.attempts[-2:]
    is_recent = failed and recent and recent[-1].node and failed.time >= recent[0].time
    return failed.detail if failed and is_recent else ""


def _why_then(
    source: ClusterSource,
    latest: Latest,
    then: ClusterState,
    target: Target,
    found: list[PodVersion],
    node: str | None,
    uid: str | None,
) -> Explanation:
    """Judges the pod anew on a past state. Of a workload's pods, one that waited is chosen."""
    when = f"At {clock(then.time)},"
    pods = [p for p in then.ledger.pods.values() if is_of(p, target) and uid in (None, p.uid)]
    pod = min(pods, key=lambda p: (not p.awaits_node, p.created or then.time, p.name), default=None)
    if target.kind != "Pod" and not (pod and pod.awaits_node):
        cause = _missing_pods(lambda: then, target, has_pods=bool(pods))
        if cause:
            absent = _without_pod(target, then.time)
            return _with_cause(absent, f"{when} {target} lacked pods", _of_the_past(cause))
    if pod is None:
        raise InputError(_absent(target, found, then.time))
    if not pod.awaits_node:
        last = next((v for v in found if v.pod.uid == pod.uid), PodVersion(pod, then.time, None))
        explanation, stuck = _why_pod(source, latest, last, node), not_starting(pod)
        lead = f"{when} {explanation.pod}"
        if stuck:
            lead += f" had not started on {pod.node}"
            return _with_cause(explanation, lead, _of_the_past(stuck))
        state = _state(PodVersion(pod, then.time, None)) + f" on {pod.node}" * bool(pod.node)
        return replace(explanation, answer=f"{lead} was {state}. {explanation.answer}")
    timeline = source.timeline(pod)
    earlier = tuple(each for each in timeline.attempts if each.time <= then.time)
    past = timeline._replace(pod=pod, attempts=earlier)
    end = timeline.waits[-1] if timeline.waits else None
    if end and end.until and end.until <= then.time:
        # Berth learned of that only later.
        answer = f"{when} {pod_name(pod)} was no longer waiting. {_end_of_wait(timeline)}"
        return replace(outline(timeline, then.time, None), answer=answer)
    so_far = tuple(each for each in timeline.milestones if each.time <= then.time)
    failure = _bind_failure(past._replace(milestones=so_far))
    if chosen := then.ledger.reserved_node(pod.uid):
        explanation = _at_decision(source, then.ledger.standing[pod.uid], timeline, node)
        answer = f"{explanation.pod} was decided for {chosen}, and not yet bound."
        explanation, cause = replace(explanation, answer=answer), bind_refused(pod, failure)
    else:
        engine = engine_of(then.ledger)
        explanation = explain_state(engine, past, then.time, current=False, node=node)
        cause = OutsideCauses(then.ledger).of(pod, explanation.diagnosis, failure)
    if cause:
        explanation = _with_cause(
            explanation, f"{explanation.pod} was Pending", _of_the_past(cause)
        )
    answer = " ".join(filter(None, (when, explanation.answer, _end_of_wait(timeline))))
    return replace(explanation, answer=answer, attempts=timeline.attempts)


def _absent(target: Target, found: list[PodVersion], time: datetime) -> str:
    if target.kind != "Pod":
        return f"at: {target} had no pod at {clock(time)}"
    created, deleted = found[0].pod.created, found[0].valid_to
    life = [
        f"{verb} at {clock(t)}" for verb, t in (("created", created), ("deleted", deleted)) if t
    ]
    known = f"; it was {' and '.join(life)}" * bool(life)
    return f"at: Berth knew of no pod {target} at {clock(time)}{known}"


def _of_the_past(cause: Advised) -> Advised:
    """A command about the past would be run on the present."""
    return cause._replace(advice=cause.advice and replace(cause.advice, commands=()))


def _end_of_wait(timeline: PodTimeline) -> str:
    end = timeline.waits[-1] if timeline.waits else None
    if end is None or end.until is None:
        return ""
    how = f"was placed on {end.node}" if end.node else "was deleted"
    how = "ended" if end.ended == "finished" else how
    return f"It {how} at {clock(end.until)}, after waiting {duration(end.until - end.since)}."


def _without_pod(target: Target, time: datetime) -> Explanation:
    """There is no pod to explain, so the workload stands in for the one that is missing."""
    name = str(target._replace(namespace=None))
    return outline(PodTimeline(Pod(name, target.namespace or "", "")), time, None)


def _with_cause(found: Explanation, lead: str, cause: Advised) -> Explanation:
    answer = f"{lead}: {cause.diagnosis.text}. {cause.advice.text if cause.advice else ''}"
    return replace(found, answer=answer.rstrip(), diagnosis=cause.diagnosis, advice=cause.advice)


def _as_scheduled(
    source: ClusterSource, now: Latest, last: PodVersion, timeline: PodTimeline, node: str | None
) -> Explanation:
    """Explains the decision that settled the pod if there is one, or else judges it anew."""
    latest = timeline.attempts[-1] if timeline.attempts else None
    exists, pod = last.valid_to is None, timeline.pod
    failed = timeline.last("bind-failed")
    reserved = latest and latest.node and not (failed and failed.time >= latest.time)
    if latest and (reserved or not (exists and pod.node is None and not pod.finished)):
        placing = (each for each in reversed(timeline.attempts) if each.node == pod.node)
        chosen = latest if pod.node is None else next(placing, None)
        if chosen:
            return _at_decision(source, chosen, timeline, node)
    # A retry with the same result is no new decision, so a waiting pod's last one may be stale.
    current = exists and not pod.finished
    state = now() if current else source.state_nearest(last.valid_from)
    return explain_state(engine_of(state.ledger), timeline, state.time, current=current, node=node)


def _at_decision(
    source: ClusterSource, decision: Decision, timeline: PodTimeline, node: str | None
) -> Explanation:
    try:
        state = source.state_before(decision.id)
    except StateLost as error:
        went = f"went to {decision.node}" if decision.node else "was not placed"
        return replace(
            outline(timeline, decision.time, decision),
            answer=f"{decision.pod} {went}: {decision.message}",
            notes=(*decision.notes, f"There are no figures by node, because {error}."),
        )
    return explain_decision(engine_of(state.ledger), decision, timeline, node)


def _why_workload(
    source: ClusterSource, latest: Latest, target: Target, found: list[PodVersion], node: str | None
) -> Explanation:
    existing = [version for version in found if version.valid_to is None]
    members = sorted(
        existing or found, key=lambda each: (_STATES.index(_state(each)), bool(each.pod.gates))
    )
    states = listed([f"{n:,} {state}" for state, n in Counter(map(_state, members)).items()], 7)
    if not found:
        summary = f"{target} has no pods."
    elif not existing:
        summary = f"{target} has no pods now; the last one was {members[0].pod.name}."
    elif len(existing) < PODS_MAX:
        summary = f"{target} has {counted(len(existing), 'pod')}: {states}."
    else:
        summary = f"Of the {PODS_MAX:,} pods of {target} that changed last, {states}."
    pods = tuple(Member(each.pod.name, _state(each), each.pod.node) for each in members)
    cause = _missing_pods(latest, target, has_pods=bool(existing))
    if members and (cause is None or _state(members[0]) == "Pending" or node):
        summary += f" Also, {cause.diagnosis.text}." if cause else ""
        explanation = _why_pod(source, latest, members[0], node)
    else:
        explanation = replace(_without_pod(target, latest().time), current=True)
        explanation = replace(explanation, answer="It wants none: it is scaled to 0, or has ended.")
        if cause:
            explanation = _with_cause(explanation, f"{target} lacks pods", cause)
    return replace(explanation, workload=WorkloadPods(summary, pods))


def _missing_pods(latest: Latest, target: Target, *, has_pods: bool) -> Advised | None:
    try:
        ledger, now, _ = latest()
    except StateLost:
        return None
    missing, queues, namespace = MissingPods(ledger), Queues(ledger), target.namespace or ""
    workload = None if has_pods else queues.owned_by(namespace, target.kind, target.name)
    if workload and (queued := queues.diagnosis(workload)):
        return Advised(queued, queues.advice(workload, engine_of(ledger), now))
    controller = missing.controller(namespace, Workload(target.kind, target.name))
    if controller:
        return missing.refusal(controller) or (
            None if has_pods else missing.without_pods(controller)
        )
    groups = (group for group, named in groups_in(ledger) if named == target and not has_pods)
    return next((Advised(*without_members(group)) for group in groups), None)


def _state(version: PodVersion) -> str:
    pod = version.pod
    if version.valid_to:
        return "Deleted"
    if pod.finished:
        return pod.phase
    if pod.terminating:
        return "Terminating"
    if pod.node is None:
        return "Pending"
    return "Starting" if pod.phase == "Pending" else "Running"
