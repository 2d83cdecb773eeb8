"""Advice for a gang that does not fit. Each piece is proved by trying the whole gang."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from berth.engine.claim_controller import release_claims
from berth.engine.gangs.deciding import GangPlacer, GangResult
from berth.engine.gangs.eviction import Clearance
from berth.events.types import Changed
from berth.explain.advice.moving import is_movable, move_advice
from berth.explain.answer import Advice, NodeToAdd, PodMove
from berth.explain.case import Remedy
from berth.explain.causes import find_cause
from berth.explain.context import PodContext, profile_for
from berth.explain.filter_results import FilterResults
from berth.explain.gang_trials import GangTrials, Then
from berth.explain.new_nodes import NodeAdder, labels_text, pool_text
from berth.model.decision import Decision
from berth.model.node import Node
from berth.model.pod import Pod, full_name
from berth.model.quantity import CPU, MEMORY, is_extended, parse_all_nanos, round_all_up
from berth.words import counted, listed, pod_name, titles

_ABOUT_ROOM = ("add-node", "move-pods", "wait")
_PROOFS_MAX = 4
_MOVES_MAX, _CORDONS_MAX = 20, 50
_ROUNDS_MAX, _NODES_MAX = 12, 500


def for_room(trials: GangTrials, placer: GangPlacer, result: GangResult) -> tuple[Remedy, ...]:
    return (
        partial(_wait_for_terminating, trials),
        partial(_move_pods, trials, placer),
        partial(_add_nodes, trials, placer, result),
    )


@dataclass(frozen=True)
class _Proving(PodContext):
    """Whenever a change lets its one member fit, it tries the gang with that change too."""

    trials: GangTrials | None = None
    proofs: list[Then] = field(default_factory=list)

    def decide(self, pod: Pod, *, top: int | None = 1, preempt: bool = False) -> Decision:
        decision = super().decide(pod, top=top, preempt=preempt)
        is_own = pod.uid == self.pod.uid and len(self.proofs) < _PROOFS_MAX
        if decision.node and self.trials and is_own:
            self.proofs.append(self.trials.with_edit(pod))
        return decision


def for_all_members(trials: GangTrials, result: GangResult) -> Advice | None:
    """The advice for the member that is left out, if it is to correct something."""
    assert result.left_out is not None
    own, pod = trials.context, trials.engine.ledger.pods[result.left_out.uid]
    context = _Proving(own.engine, pod, own.profile, own.now, trials=trials)
    for remedy in find_cause(FilterResults(context)).remedies:
        context.proofs.clear()
        if (advice := remedy()) is None or advice.kind in _ABOUT_ROOM:
            continue
        text = advice.text if pod.uid == own.pod.uid else f"For {pod.name}: {advice.text}"
        if advice.node is None or not context.proofs:
            return replace(advice, text=text, node=None)
        then = context.proofs[-1]
        text += f" Do that for every member that needs it{then.clause}."
        return replace(advice, text=text, node=then.node)
    return None


def _wait_for_terminating(trials: GangTrials) -> Advice | None:
    cluster = trials.engine.cluster
    leaving = {pod.uid: (pod, row) for pod, row in cluster.table.placed.values() if pod.terminating}
    if not leaving:
        return None
    with cluster.transaction() as transaction:
        for pod, _ in leaving.values():
            transaction.unplace(pod.uid)
            release_claims(cluster, pod)
        result = trials.decide()[1]
        then, rows = trials.then(result), {each.row for each in result.placed}
    there = [pod for pod, row in leaving.values() if row in rows]
    pods = there or [pod for pod, _ in leaving.values()]
    text = f"Wait for {titles(pods)} to terminate{then.clause}."
    return Advice("wait", text, then.node) if then.node else None


def _move_pods(trials: GangTrials, placer: GangPlacer) -> Advice | None:
    cluster, member = trials.engine.cluster, placer.waiting[0]

    may_move = partial(is_movable, waiting=member, cluster=cluster)
    with cluster.transaction():
        placer.drop_nominations()
        room = placer.evictions(member.priority + 1, may_move).cheapest()
    if room is None or room.budget_violations or not 0 < len(room.victims) <= _MOVES_MAX:
        return None
    sources = {pod.node for pod in room.victims if pod.node}
    every = sources | {cluster.table.names[each.row] for each in room.placed}
    # The replacements must not land in the room that the gang is to have.
    for cordoned in (sources, every)[: 1 + (len(sources) < len(every) <= _CORDONS_MAX)]:
        if advice := _moved(trials, room, sorted(cordoned)):
            return advice
    return None


def _moved(trials: GangTrials, room: Clearance, cordoned: list[str]) -> Advice | None:
    """Does as the commands would: cordons the nodes, places each pod anew, and uncordons."""
    engine, now, moves = trials.engine, trials.context.now, []
    nodes = [engine.ledger.nodes[name] for name in cordoned]
    pods = sorted(room.victims, key=full_name)
    with engine.cluster.transaction() as transaction:
        for node in nodes:
            engine.apply(Changed(replace(node, unschedulable=True)))
        for pod in pods:
            transaction.unplace(pod.uid)
            profile = profile_for(engine, pod.scheduler)
            context = PodContext(engine, replace(pod, node=None), profile, now)
            if (target := context.decide(context.pod).node) is None:
                return None
            transaction.place(pod, engine.cluster.table.row_of[target])
            moves.append(PodMove(pod_name(pod), pod.node or "", target))
        for node in nodes:
            engine.apply(Changed(node))
        then = trials.then()
    if then.node is None:
        return None
    return move_advice(engine.ledger, pods, moves, cordoned, then.clause, then.node)


def _add_nodes(trials: GangTrials, placer: GangPlacer, result: GangResult) -> Advice | None:
    """Adds the node that the next member asks for, and as many more as that one's gain suggests."""
    engine, need = trials.engine, placer.gang.goal.total
    adder, added, gain = NodeAdder(engine), list[NodeToAdd](), 0.0
    with engine.cluster.transaction():
        for _ in range(_ROUNDS_MAX):
            wanted, fit = _node_for_next(trials, placer, result), len(result.placed)
            if wanted is None:
                return None
            is_alike = added and _kind(added[-1]) == _kind(wanted) and gain > 0
            count = math.ceil((need - fit) / gain) if is_alike and need > fit else 1
            if len(added) + count > _NODES_MAX:
                return None
            added += [_add(adder, trials, wanted) for _ in range(count)]
            placer, result = trials.decide()
            if not result.code:
                break
            gain = (len(result.placed) - fit) / count
        then = trials.then(result)
    if then.node is None:
        return None
    known, levels = engine.ledger.nodes.values(), [key for key, _ in result.domain]
    copies = {each.like: Node(each.name, labels=each.labels) for each in added}
    labels = {like: labels_text(known, n, trials.context.pod, levels) for like, n in copies.items()}
    kinds = Counter(_kind(each) + labels[each.like] for each in added)
    nodes = [f"{counted(n, 'node')} {kind}" for kind, n in kinds.items()]
    text = f"Add {listed(nodes)}{then.clause}."
    return Advice("add-node", text, then.node, new_nodes=tuple(added))


def _node_for_next(trials: GangTrials, placer: GangPlacer, result: GangResult) -> NodeToAdd | None:
    if result.left_out is None:
        return None
    with trials.beside_those_that_fit(placer, result) as context:
        results = FilterResults(context, steered=False)
        for remedy in () if results.feasible.any() else find_cause(results).remedies:
            if (advice := remedy()) and advice.new_nodes:
                return advice.new_nodes[0]
    return None


def _add(adder: NodeAdder, trials: GangTrials, wanted: NodeToAdd) -> NodeToAdd:
    like = trials.engine.ledger.nodes[wanted.like]
    like = replace(like, labels={k: v for k, v in like.labels.items() if k in wanted.labels})
    labels = {key: value for key, value in wanted.labels.items() if value != wanted.name}
    node = adder.add_like(like, labels, round_all_up(parse_all_nanos(wanted.allocatable, "")))
    return replace(wanted, name=node.name, labels=node.labels)


def _kind(node: NodeToAdd) -> str:
    """Such as "with 8 cpu and 32Gi memory to pool gpu in eu-west-1a"."""
    shown = {n: a for n, a in node.allocatable.items() if n in (CPU, MEMORY) or is_extended(n)}
    size = listed([f"{amount} {name}" for name, amount in shown.items() if amount != "0"], 4)
    pool = f" to {pool_text(node.pool)}" * bool(node.pool)
    return f"with {size}{pool}" + f" in {node.zone}" * bool(node.zone)
