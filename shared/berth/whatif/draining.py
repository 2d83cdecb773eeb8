"""Where the pods of some nodes would go, if the nodes were cordoned and the pods evicted."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from berth.errors import InputError
from berth.events.types import Changed
from berth.explain.unread import unread_reasons
from berth.model.decision import PodRef
from berth.model.eviction import annotation_against_eviction, is_node_agent, local_storage
from berth.model.node import CORDON, Node
from berth.model.pod import Pod
from berth.model.selectors import selects
from berth.tsc.launchers import INSTANCE, why_unmigratable
from berth.whatif.answer import BudgetObjection, Drain, Move, Obstacle
from berth.whatif.evictions import Evictions
from berth.whatif.label_selector import parse_selector
from berth.whatif.migrating import Fleet
from berth.whatif.placing import Placer, clauses, successor
from berth.words import counted, listed, nearest, pod_name, titles
from berth.words import unknown as unknown_name

_OBSTACLES_MAX = 20
_REFUSALS = {
    "overlap": "under more than one disruption budget",
    "unready": "not Ready, under a disruption budget that is not met",
}


def choose_nodes(
    nodes: Mapping[str, Node], names: Sequence[str], selector: str | None
) -> list[str]:
    """Those that are named, and those that the selector selects."""
    if not names and selector is None:
        raise InputError("name the nodes to drain, or give a label selector")
    for name in names:
        if name not in nodes:
            raise InputError(unknown_name("node", name, nodes))
    if selector is None:
        return sorted(set(names))
    rules = parse_selector(selector)
    selected = [name for name, node in nodes.items() if selects(rules, node.labels)]
    if not selected:
        labels = {f"{key}={value}" for node in nodes.values() for key, value in node.labels.items()}
        near = nearest(selector, labels)
        hint = f"; the nearest labels: {', '.join(near)}" if near else ""
        raise InputError(f"selector: no node matches {selector!r}{hint}")
    return sorted({*names, *selected})


def drain(placer: Placer, names: Sequence[str]) -> Drain:
    with placer.engine.cluster.transaction():
        return _drain(placer, names)


def _drain(placer: Placer, names: Sequence[str]) -> Drain:
    table = placer.engine.cluster.table
    on_nodes = [(pod, name) for name in names for pod in table.pods_on[table.row_of[name]].values()]
    known = {pod.uid for pod, _ in on_nodes}
    on_nodes, held = with_vms(Fleet(placer.engine), on_nodes, set(names))
    on_nodes.sort(key=lambda pair: (pair[0].namespace, pair[0].name))
    leaving = [(pod, name) for pod, name in on_nodes if not is_node_agent(pod)]
    placer.drained, evictions = frozenset(names), Evictions(placer.engine.cluster)
    for name in names:
        node = placer.engine.ledger.nodes[name]
        placer.engine.apply(
            Changed(replace(node, unschedulable=True, taints=(*node.taints, CORDON)))
        )
    for pod, _ in leaving:
        placer.remove(pod)
    evicted = [(pod, name) for pod, name in leaving if not pod.terminating]
    pods = [pod for pod, _ in evicted]
    unjudged = {p.uid: why for p in pods if (why := placer.why_unjudged(pod_name(p), p))}
    moves = _moves(placer, [pair for pair in evicted if pair[0].uid not in unjudged], held)
    # A pod that cannot be judged is evicted all the same, and is taken to come back.
    returning = {move.pod.uid for move in moves if move.node and move.managed} | {*unjudged}
    budgets = tuple(evictions.objections(pods, returning))
    unread = unread_reasons(placer.engine.ledger, "drain", pods)
    unknown = (*unread, *unjudged.values())
    drains = all(move.node for move in moves) and not any(budget.blocks for budget in budgets)
    answer = _answer(names, moves, budgets, drains)
    if unread or (unknown and drains):
        rest = "the other pods find room" if drains else "the drain would not succeed"
        answer = f"Cannot tell: {clauses(unknown)}."
        answer += f" As far as Berth can see, {rest}." * bool(moves)
    elif unknown:
        answer += f" Also, {clauses(unknown)}."
    return Drain(
        answer=answer,
        drains=drains and not unknown,
        unknown=unknown,
        as_of=placer.now,
        nodes=tuple(names),
        moves=moves,
        skipped=tuple(_ref(pod) for pod, _ in on_nodes if is_node_agent(pod)),
        budgets=budgets,
        notes=(
            *placer.notes(),
            *_about_templates(placer, pods),
            *_about_vms(evicted, known),
            *_about_gangs(pods),
            *_about_losses(pods),
        ),
    )


def with_vms(
    fleet: Fleet, on_nodes: list[tuple[Pod, str]], names: set[str]
) -> tuple[list[tuple[Pod, str]], dict[str, Obstacle]]:
    """Adds each VM's rules to its pod. Also gives, by UID, what holds a VM in place."""
    by_uid, held = {pod.uid: (pod, name) for pod, name in on_nodes}, {}
    for vm, pod in fleet.vms():
        node = by_uid[pod.uid][1] if pod.uid in by_uid else pod.node
        if node and node in names:
            by_uid[pod.uid] = pod, node
            if vm.node and (reason := why_unmigratable(vm)):
                held[pod.uid] = Obstacle(reason, None, None, None, ())
    return list(by_uid.values()), held


def _ref(pod: Pod) -> PodRef:
    return PodRef(pod.namespace, pod.name, pod.uid)


def _moves(
    placer: Placer, evicted: list[tuple[Pod, str]], held: dict[str, Obstacle]
) -> tuple[Move, ...]:
    successors = [successor(pod) for pod, _ in evicted if pod.uid not in held]
    # No controller recreates an unmanaged pod, so it must not take room from one that is.
    nodes = placer.place_all(pod for pod in successors if pod.controller)
    obstacles = held | _obstacles(
        placer, [p for p in successors if p.controller and p.uid not in nodes]
    )
    nodes |= placer.place_all(pod for pod in successors if not pod.controller)
    obstacles |= _obstacles(
        placer, [p for p in successors if not p.controller and p.uid not in nodes]
    )
    return tuple(
        Move(_ref(pod), source, nodes.get(pod.uid), bool(pod.controller), obstacles.get(pod.uid))
        for pod, source in evicted
    )


def _obstacles(placer: Placer, stranded: list[Pod]) -> dict[str, Obstacle]:
    """Explains one pod of each controller first, as its other pods likely have the same cause."""
    seen: Counter[object] = Counter()

    def turn(pod: Pod) -> int:
        seen[pod.namespace, pod.controller] += 1
        return seen[pod.namespace, pod.controller]

    chosen = sorted(stranded, key=turn)[:_OBSTACLES_MAX]
    return {pod.uid: placer.obstacle(pod, suggest=False) for pod in chosen}


def _answer(
    names: Sequence[str],
    moves: tuple[Move, ...],
    budgets: tuple[BudgetObjection, ...],
    drains: bool,
) -> str:
    nodes = names[0] if len(names) == 1 else f"the {len(names):,} nodes"
    if not (moves or budgets):
        return f"Yes: there is no pod to evict from {nodes}."
    stranded, pods = sum(not move.node for move in moves), counted(len(moves), "pod")
    share = f"all {pods}" if len(moves) > 1 else "the one pod"
    if 0 < stranded < len(moves):
        share = f"{stranded:,} of the {pods}"
    first = f"{share} on {nodes} would {'be stranded' if stranded else 'find room'}"
    warnings = []
    for reason, problem in _REFUSALS.items():
        if refused := {pod: None for each in budgets if each.reason == reason for pod in each.pods}:
            warnings.append(f"the API server would not evict {listed([*refused], 2)} ({problem})")
    for verb, blocks in (("block", True), ("slow", False)):
        if objecting := [b.budget for b in budgets if b.blocks == blocks and not b.pods]:
            noun = f"disruption budget{'s' * (len(objecting) > 1)}"
            warnings.append(f"the {noun} {listed(objecting, 2)} would {verb} the drain")
    if unmanaged := [move.pod for move in moves if not move.managed]:
        warnings.append(f"no controller would recreate {listed(unmanaged, 2)}")
    if returning := [move.pod for move in moves if move.node in names]:
        subject = "it tolerates" if len(returning) == 1 else "they tolerate"
        where = nodes if len(names) == 1 else "them"
        warnings.append(
            f"{listed(returning, 2)} would come back to {where}, as {subject} the cordon"
        )
    rest = (
        f"{'. Also,' if stranded else ', but'} {listed(warnings, len(warnings))}"
        if warnings
        else ""
    )
    return f"{'Yes' if drains else 'No'}: {first}{rest}."


def _about_templates(placer: Placer, evicted: list[Pod]) -> Iterator[str]:
    used = {f"{p.namespace}/{e.template}" for p in evicted for e in p.resource_claims if e.template}
    if unseen := sorted(used - placer.engine.ledger.objects["ResourceClaimTemplate"].keys()):
        yield f"ResourceClaimTemplates that were not seen are taken to exist: {listed(unseen)}"


def _about_gangs(evicted: list[Pod]) -> Iterator[str]:
    if gangs := sorted({f"{pod.namespace}/{pod.gang.name}" for pod in evicted if pod.gang}):
        yield f"evicting one member often restarts the whole job, in the gangs {listed(gangs)}"


def _about_losses(evicted: list[Pod]) -> Iterator[str]:
    """Neither stops an eviction, so neither changes the answer."""
    if with_data := [pod for pod in evicted if local_storage(pod)]:
        yield f"would lose the data in an emptyDir or a hostPath: {titles(with_data)}"
    if marked := [pod for pod in evicted if annotation_against_eviction(pod)]:
        yield f"annotated so that autoscalers do not evict them: {titles(marked)}"


def _about_vms(evicted: list[tuple[Pod, str]], known: set[str]) -> Iterator[str]:
    vms = {
        pod.uid: f"{pod.namespace}/{pod.controller.name}"
        for pod, _ in evicted
        if pod.controller and pod.controller.kind == INSTANCE
    }
    if vms:
        yield f"VMs are taken to migrate live, and keep their hints: {listed([*vms.values()])}"
    if unsized := [name for uid, name in vms.items() if uid not in known]:
        yield f"no launcher pod is known, so room is not checked: {listed(unsized)}"
