"""The answer in one or two plain sentences, and the notes that qualify it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from berth.explain.answer import Diagnosis, Explanation, NodeVerdict
from berth.explain.context import PodContext, PodTimeline
from berth.explain.filter_results import FilterResults
from berth.explain.kueue import Queues
from berth.model.decision import Candidate, Decision
from berth.model.pod import Pod
from berth.model.reasons import Cause
from berth.words import clock, counted, listed, ordinal, pod_name

# Details are worded for a table, where they need no subject.
_ABOUT_THE_NODE = (
    Cause.CORDONED,
    Cause.TAINT,
    Cause.ASSORTED_TAINTS,
    Cause.POD_LIMIT,
    Cause.SPREAD_LABEL_MISSING,
)
_ABOUT_THE_POD = (
    Cause.INSUFFICIENT_RESOURCE,
    Cause.LABEL_MISMATCH,
    Cause.NUMA_NO_ZONE_FITS,
    Cause.POD_ANTI_AFFINITY,
    Cause.TSC_FREQUENCY,
    Cause.TSC_LABEL_PENDING,
)


class Facts(NamedTuple):
    """What the sentences need besides the explanation itself."""

    results: FilterResults
    timeline: PodTimeline
    again: Decision
    """The decision made again, with every node ranked and no preemption."""
    obstacles: str
    own: NodeVerdict | None
    """The verdict on the node that the pod went to."""
    placed_on: str | None


def answer(found: Explanation, facts: Facts) -> str:
    if facts.placed_on:
        if preempted := facts.timeline.last("preempted"):
            first = _placed(found, facts, facts.placed_on, "It had gone to")
            return f"{found.pod} was preempted {preempted.detail}. {first}"
        first = _placed(found, facts, facts.placed_on, f"{found.pod} went to")
        second = _on_asked_node(found, facts) or _since_the_decision(found, facts)
    elif facts.again.outcome == "error":
        return broken(found, facts.again.message)
    else:
        first = _unplaced(found, facts)
        second = _on_asked_node(found, facts) or _next_step(found, facts)
    return f"{first} {second}".rstrip()


def broken(found: Explanation, error: str) -> str:
    lead = "is Pending, as its last attempt" if found.current else "was not placed, as the attempt"
    return f"{found.pod} {lead} ended in an error: {error}"


def cannot_tell(found: Explanation, unread: Diagnosis) -> str:
    state = "is Pending" if found.current else "was not placed"
    return f"Cannot tell why {found.pod} {state}: {unread.figures['unread']}."


def too_large(found: Explanation, decision: Decision, fields: Iterable[str]) -> str:
    if decision.node:
        lead = f"{found.pod} went to {decision.node}"
    else:
        lead = f"{found.pod} was not placed: {decision.message.rstrip('.')}"
    return f"{lead}. The pod is too large to explain node by node: {', '.join(fields)}."


def _placed(found: Explanation, facts: Facts, node: str, went_to: str) -> str:
    if found.reconstruction:
        return _reconstructed(found, facts, node)
    lead, comparison = f"{went_to} {node}", found.comparison
    if found.gang:
        lead += f" with its gang {found.gang.name}"
    if facts.results.context.engine.ledger.nominations.get(found.pod.uid) == node:
        return f"{lead}, where Berth had made room for it by preemption."
    if comparison is None or facts.again.node != node:
        return f"{lead}."
    if found.feasible == 1 and _was_steered(facts.again, facts.results):
        return f"{lead}, the only node that fit and that load did not rule out: {facts.obstacles}."
    if found.feasible == 1:
        return f"{lead}, the only node that fit" + (
            f": {facts.obstacles}." if found.groups else "."
        )
    fitting = f"the {found.feasible:,} nodes that fit"
    if comparison.ties:
        tied = comparison.ties + 1
        share = (
            f"all {tied:,} nodes that fit" if tied == found.feasible else f"{tied:,} of {fitting}"
        )
        return f"{lead}: {share} shared the best score, and a hash broke the tie."
    winner, second = facts.again.candidates[:2]
    return f"{lead}, the best of {fitting}: {_gap(winner, second, 'ahead of', second)}."


def _reconstructed(found: Explanation, facts: Facts, node: str) -> str:
    own, best = facts.own, facts.again.candidates
    if found.decision and found.decision.observation:
        lead = f"{found.decision.observation.scheduler} placed {found.pod} on {node}"
    else:
        lead = f"{found.pod} was already on {node} when Berth first saw it"
    if own is None:
        return f"{lead}, a node that Berth had not seen."
    if _is_avoided(own, facts.results):
        opinion = f"that node fits, but only as a last resort: {_failures(own, facts)}"
    elif own.failures:
        opinion = f"that node does not fit: {_failures(own, facts)}"
    elif own.total is None:
        opinion = "that node fits"
    elif own.total == best[0].total:
        opinion = f"that node has the best score of the {found.feasible:,} that fit"
    else:
        gap = _gap(best[0], Candidate(node, own.total, own.scores), "behind", best[0])
        place = 1 + sum(each.total > own.total for each in best)
        opinion = f"that node ranks {ordinal(place)} of {found.feasible:,}, {gap}"
    return f"{lead}; in Berth's reconstruction {opinion}."


def _gap(better: Candidate, worse: Candidate, side: str, named: Candidate) -> str:
    gains = {name: score - worse.scores.get(name, 0) for name, score in better.scores.items()}
    share = "all" if sum(gain > 0 for gain in gains.values()) == 1 else "most"
    points = counted(better.total - worse.total, "point")
    return f"{points} {side} {named.node}, {share} from {max(gains, key=gains.__getitem__)}"


def _since_the_decision(found: Explanation, facts: Facts) -> str:
    timeline, decided_at = facts.timeline, found.as_of
    later = [each for each in timeline.milestones if each.time >= decided_at]
    outcome = next((m for m in later if m.what in ("bound", "bind-failed", "rejected")), None)
    if outcome and outcome.what == "bind-failed":
        return f"The bind failed: {outcome.detail}"
    if rejected := timeline.last("rejected"):
        return f"The kubelet then rejected it: {rejected.detail}"
    if deleted := timeline.last("deleted"):
        return f"It was deleted at {clock(deleted.time)}."
    if timeline.pod.finished:
        return f"It has since {timeline.pod.phase.lower()}."
    if timeline.pod.node is None and outcome is None:
        volumes = found.decision and found.decision.volumes
        return "It waits for its volumes before it is bound." if volumes else "It is not bound yet."
    return "It is bound, but has not started." if timeline.pod.phase == "Pending" else ""


def _unplaced(found: Explanation, facts: Facts) -> str:
    pod, now = facts.results.context.pod, found.current
    lead = _pending(found, pod)
    if found.diagnosis:
        return f"{lead} {found.diagnosis.text}."
    fit = f"{found.feasible:,} of {counted(found.evaluated, 'node')} can take it"
    text = f"{lead} {fit}{' now' * now}, and {facts.again.node} is the best."
    return text + _last_said(found, pod)


def _pending(found: Explanation, pod: Pod) -> str:
    lead = f"{found.pod} is Pending" if found.current else f"{found.pod} was not placed"
    # A note says that it is a reconstruction, and any scheduler would find such a cause.
    if found.reconstruction and not (found.diagnosis and pod.scheduler == "default-scheduler"):
        return f"{lead} under {pod.scheduler}; in Berth's reconstruction,"
    return f"{lead}:"


def _last_said(found: Explanation, pod: Pod) -> str:
    """It may wait for a queue or a rule of that scheduler, of which Berth knows nothing."""
    said = pod.status.unscheduled if pod.status and found.reconstruction else None
    return (
        f" Its own scheduler last said: {said.message.rstrip('. ')}."
        if said and said.message
        else ""
    )


def of_gang(found: Explanation, pod: Pod) -> str:
    assert found.gang is not None
    if found.diagnosis:
        advice = f" {found.advice.text}" if found.advice else ""
        return f"{_pending(found, pod)} {found.diagnosis.text}.{advice}"
    text = f"{_pending(found, pod)} its gang {found.gang.name} can start{' now' * found.current}."
    is_due = found.current and not found.reconstruction
    return text + " Berth has yet to try it again." * is_due + _last_said(found, pod)


def _next_step(found: Explanation, facts: Facts) -> str:
    decision, failed = found.decision, facts.timeline.last("bind-failed")
    if found.current and failed and decision and decision.node:
        return f"Its bind to {decision.node} failed: {failed.detail}"
    if found.feasible:
        return "Berth has yet to try it again." * (found.current and not found.reconstruction)
    if room := room_being_made(found, facts.results.context):
        return room
    if found.advice:
        return found.advice.text
    if change := found.suggestion:
        would = "would fit" if found.current else "would have fit"
        return f"As a trade-off, {change.text}, and it {would} on {change.node}."
    return ""


def room_being_made(found: Explanation, context: PodContext) -> str:
    decision = found.decision
    if not found.current:
        node = decision.nominated if decision else None
    else:
        node = context.engine.ledger.nominations.get(found.pod.uid)
    if node is None:
        return ""
    earlier = (each for each in reversed(found.attempts) if each.time <= found.as_of)
    victims = next((d.victims for d in earlier if d.victims and d.nominated == node), ())
    how = f" by preempting {listed(list(map(pod_name, victims)))}" if victims else ""
    return f"Berth {'is making' if found.current else 'made'} room on {node}{how}."


def _on_asked_node(found: Explanation, facts: Facts) -> str:
    asked, own = found.node, facts.own
    if asked is None or asked.node == facts.placed_on:
        return ""
    if _is_avoided(asked, facts.results):
        return f"{asked.node} fits, but only as a last resort: {_failures(asked, facts)}."
    if asked.failures:
        return f"On {asked.node}: {_failures(asked, facts)}."
    if asked.total is None:
        return f"{asked.node} passed every filter, but was not among the nodes scored."
    if own is None or own.total is None:
        return f"{asked.node} passes every filter, and ranks {_place(asked, found)}."
    ours, theirs = Candidate(own.node, own.total, own.scores), found.comparison
    assert theirs is not None
    other = theirs.others[0]
    if other.total == ours.total:
        return f"{asked.node} had the same score."
    if other.total > ours.total:
        return f"{asked.node} is {_gap(other, ours, 'ahead of', ours)}."
    return f"{asked.node} ranked {_place(asked, found)}, {_gap(ours, other, 'behind', ours)}."


def _is_avoided(verdict: NodeVerdict, results: FilterResults) -> bool:
    """Whether the pod fits there, and only steering keeps it away."""
    row = results.context.table.row_of[verdict.node]
    return bool(verdict.failures) and any(each.nodes[row] for each in results.avoiding)


def _was_steered(decision: Decision, results: FilterResults) -> bool:
    return any(each.reason in decision.reasons for each in results.avoiding)


def _place(verdict: NodeVerdict, found: Explanation) -> str:
    assert verdict.rank is not None
    return f"{ordinal(verdict.rank)} of {found.feasible:,}"


def _failures(verdict: NodeVerdict, facts: Facts) -> str:
    objections = facts.results.against(facts.results.context.table.row_of[verdict.node])
    pairs = zip(objections, verdict.failures, strict=True)
    return "; ".join(
        "it " * (each.code in _ABOUT_THE_NODE)
        + "the pod " * (each.code in _ABOUT_THE_POD)
        + failure.detail
        for each, failure in pairs
    )


def _other_scheduler(context: PodContext) -> Iterator[str]:
    config, pod = context.engine.ledger.config, context.engine.ledger.pods.get(context.pod.uid)
    if config and not config.observe_only and pod and not pod.node:
        names = [profile.name for profile in config.profiles]
        if pod.scheduler not in names:
            yield (
                "Berth places only pods whose schedulerName is one of its profiles "
                f"({', '.join(names)}), and this pod's is {pod.scheduler}."
            )


def notes(results: FilterResults, found: Explanation, again: Decision) -> Iterator[str]:
    context = results.context
    decision, ledger = found.decision, context.engine.ledger
    recorded = decision.notes if decision else ()
    if found.current:
        yield from again.notes
        yield from (f"At its last attempt: {note}" for note in recorded if note not in again.notes)
        if found.feasible or context.pod.scheduler != "default-scheduler":
            yield from _other_scheduler(context)
    else:
        yield from recorded
    if _was_steered(again, results):
        yield (
            "A node that is ruled out only for its usage, or for an expired usage report, still "
            "fits. Berth uses such a node as a last resort."
        )
    differs = (
        decision and not (found.current or found.reconstruction) and decision.node != again.node
    )
    if differs and found.gang:
        yield "Its node was chosen so that the rest of its gang would fit, and not by these scores."
    elif differs:
        yield (
            f"This version of Berth would choose {again.node or 'no node'} from the same facts, "
            "and the figures are its own. `berth replay` shows what differs."
        )
    if ledger.config and ledger.config.extenders and not again.node and not found.reconstruction:
        yield (
            "Extenders were not called: a node that one refused at the last attempt stays "
            "refused, and any other is taken to pass."
        )
    yield from notes_on_source(context, found)


def notes_on_source(context: PodContext, found: Explanation) -> Iterator[str]:
    ledger = context.engine.ledger
    if (
        found.current
        and not found.feasible
        and (added := Queues(ledger).added_selector(context.pod))
    ):
        yield added
    if found.reconstruction:
        when = "is now" if found.current else "stood then"
        yield (
            f"This is a reconstruction: Berth's profile {context.profile} judging the cluster as "
            f"it {when}. The scheduler that has the pod may be configured otherwise."
        )
    if not ledger.synced:
        yield "Berth was still listing the cluster, so some objects may be stale."
