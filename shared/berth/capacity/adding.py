"""`berth plan add`: which pods to plan for, and the plan in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import starmap

from msgspec.structs import replace

from berth.capacity.add_search import AT_ONCE, IN_ORDER, AddSearch
from berth.capacity.answer import Addition, AddPlan, NewNode, Unplaceable
from berth.capacity.choices import Choices, label_keys, topology_keys
from berth.capacity.node_types import PRICE_UNIT, NodeType, in_cluster, pool_types
from berth.capacity.trials import Search, Trials
from berth.events.types import Changed
from berth.explain.answer import Diagnosis
from berth.explain.diagnosis import diagnose
from berth.explain.new_nodes import NodeAdder, zone_of
from berth.explain.outside import OutsideCauses
from berth.explain.unread import unread_reasons
from berth.model.decision import PodRef
from berth.model.pod import Pod
from berth.whatif.placing import Placer, clauses
from berth.words import counted, listed, pod_name, titles


def waiting_pods(placer: Placer) -> list[Pod]:
    """In the order of the scheduler's queue, apart from priority."""
    ledger = placer.engine.ledger
    pods = (p for p in ledger.pods.values() if p.awaits_node and not ledger.reserved_node(p.uid))
    return sorted(pods, key=lambda pod: (pod.created or placer.now, pod.namespace, pod.name))


def plan_additions(
    placer: Placer, new: Sequence[Pod], types: Sequence[NodeType], unjudged: Sequence[str] = ()
) -> Search[AddPlan]:
    """`new` are the files' pods. Without `types`, the cluster's pools give them."""
    trials, ledger, notes = Trials(placer), placer.engine.ledger, list[str]()
    waiting = waiting_pods(placer)
    unknown = [*unread_reasons(ledger, "fit" if new else "why", [*waiting, *new]), *unjudged]
    skipped = {
        "held by scheduling gates": [pod for pod in waiting if pod.gates],
        "about to get room by preemption": [pod for pod in waiting if _is_nominated(placer, pod)],
    }
    notes += (f"not planned for, as {why}: {titles(pods)}" for why, pods in skipped.items() if pods)
    left_out = {pod.uid for pods in skipped.values() for pod in pods}
    unplaceable, outside = [], OutsideCauses(ledger)
    for pod in (pod for pod in (*waiting, *new) if pod.uid not in left_out):
        if clause := placer.why_unjudged(pod_name(pod), pod):
            unknown.append(clause)
            left_out.add(pod.uid)
        elif (cause := outside.of(pod, None)) and (
            pod.uid in ledger.pods or "nearest" in cause.diagnosis.figures
        ):
            unplaceable.append(_unplaceable(pod, cause.diagnosis))
            left_out.add(pod.uid)
    waiting, new = ([pod for pod in pods if pod.uid not in left_out] for pods in (waiting, new))
    at_once = trials.place(waiting)
    waiting = [pod for pod in waiting if pod.uid not in at_once]
    pods, adder = [*waiting, *new], NodeAdder(placer.engine)
    types = in_cluster(types, ledger.nodes.values(), topology_keys(trials.cluster, pods))
    types = types or pool_types(placer.engine, label_keys(trials.cluster, pods))
    choices = Choices(trials, adder, types, pods)
    keys = label_keys(trials.cluster, [pod for pod in pods if trials.shape(pod) in choices.held])
    search = AddSearch(trials, adder, choices, waiting, new)
    found = yield from search.search()
    placer.last_resorts.clear()
    with placer.engine.cluster.transaction():
        left = yield from search.run(found.counts, IN_ORDER if found.in_order else AT_ONCE)
        notes += placer.notes()
        unplaceable += _diagnosed(trials, adder, types, left)
    if left and types:
        notes.append("each diagnosis counts an empty node of every type and zone as well")

    def described(index: int, number: int) -> NewNode:
        node_type, node = choices.all[index].type, choices.all[index].model(number).node
        labels = {key: node.labels[key] for key in sorted(keys) if key in node.labels}
        like = None if node_type.from_file else node.name
        return NewNode(node_type.name, zone_of(node), like, labels)

    nodes = list(starmap(described, search.sequence(found.counts)))
    spares = [(i, n) for i, n in search.sequence(found.with_spares) if n >= found.counts[i]]
    is_priced = any(each.price is not None for each in types)
    unit, cost = PRICE_UNIT if is_priced else 1, choices.cost(found.counts)
    is_whole = not any(trials.shape(pod) in choices.held for pod in left)
    at_least = min(choices.least_cost(), cost) if is_whole else 0
    plan = AddPlan(
        answer="",
        as_of=placer.now,
        add=tuple(_additions(nodes, types)),
        unplaceable=tuple(unplaceable),
        placed=len(at_once) + len(pods) - len(left),
        price=cost / unit if is_priced else None,
        best=found.best or (is_whole and cost <= at_least),
        at_least=at_least / unit,
        in_order=found.in_order,
        nodes=tuple(nodes),
        tight=found.is_tight,
        spares=tuple(starmap(described, spares)),
        notes=tuple(notes),
        unknown=tuple(unknown),
    )
    return replace(plan, answer=_answer(plan, has_waiting=bool(waiting), has_new=bool(new)))


def _is_nominated(placer: Placer, pod: Pod) -> bool:
    return pod.uid in placer.engine.ledger.nominations or bool(pod.status and pod.status.nominated)


def _unplaceable(pod: Pod, diagnosis: Diagnosis) -> Unplaceable:
    return Unplaceable(PodRef(pod.namespace, pod.name, pod.uid), diagnosis)


def _diagnosed(
    trials: Trials, adder: NodeAdder, types: Sequence[NodeType], pods: Sequence[Pod]
) -> Iterator[Unplaceable]:
    """Beside an empty node of every type, so that the cause is why none of them would help."""
    of_node = {}
    for each in types if pods else ():
        for number, model in enumerate(each.models):
            name = f"a new {each.name}" + f" ({number + 1})" * bool(number)
            of_node[adder.add(model, name).name] = each
    for member in (pod for pod in pods if pod.gang):
        trials.engine.apply(Changed(trials.placer.context(member).pod))
    found: dict[int, Diagnosis] = {}
    for pod in pods:
        if (shape := trials.shape(pod)) not in found:
            context = trials.placer.context(pod)
            if diagnosis := diagnose(trials.engine, context.pod, context.now):
                found[shape] = diagnosis
            else:
                able = (each.node for each in context.decide(context.pod, top=None).candidates)
                found[shape] = _beyond_the_plan([of_node[name] for name in able if name in of_node])
        yield _unplaceable(pod, found[shape])


def _beyond_the_plan(able: list[NodeType]) -> Diagnosis:
    if able and all(each.limit is not None for each in able):
        limits = sorted({f"{each.name} ({each.limit:,})" for each in able})
        return Diagnosis(
            "type-limit", f"each type that can hold it is at its limit: {listed(limits)}"
        )
    return Diagnosis(
        "no-plan", "a new node could hold it, but other pods took the room in each plan tried"
    )


def _additions(nodes: list[NewNode], types: Sequence[NodeType]) -> Iterator[Addition]:
    prices = {each.name: each.price for each in types}
    for name, count in Counter(node.type for node in nodes).items():
        zones = Counter(node.zone for node in nodes if node.type == name and node.zone)
        price = None if (each := prices[name]) is None else count * each / PRICE_UNIT
        yield Addition(name, count, dict(sorted(zones.items())), price)


def _answer(plan: AddPlan, *, has_waiting: bool, has_new: bool) -> str:
    pods = counted(plan.placed, "pod")
    if plan.add:
        which = listed([f"{each.count:,} {each.type}" for each in plan.add], 4)
        price = "" if plan.price is None else f", at a price of {_number(plan.price)}"
        text = f"Add {counted(len(plan.nodes), 'node')} ({which}){price}, to place {pods}."
    elif plan.placed:
        text = f"Add no node: the cluster has room for {pods}."
    else:
        text = "Add no node." if plan.unplaceable or plan.unknown else "No pod needs a new node."
    if plan.in_order:
        steps = ["add the nodes one at a time, in the order listed"] * has_waiting
        steps += ["create the largest of the files' pods first"] * has_new
        text += f" It works only if you {' and '.join(steps)}."
    if plan.tight:
        text += " It is a tight fit: if the pods come in another order, some may be left waiting"
        text += f", so consider {counted(len(plan.spares), 'spare node')}." if plan.spares else "."
    if plan.add and plan.best:
        text += f" No {'smaller' if plan.price is None else 'cheaper'} plan passes the check."
    elif plan.add:
        bound = f": by requests alone, {_number(plan.at_least)} might do" * bool(plan.at_least)
        text += f" It is not known to be the best{bound}."
    if plan.unplaceable:
        text += f" {counted(len(plan.unplaceable), 'pod')} would still wait."
    return f"Cannot tell: {clauses(plan.unknown)}. For the rest: {text}" if plan.unknown else text


def _number(value: float) -> str:
    return f"{value:,.6f}".rstrip("0").rstrip(".")
