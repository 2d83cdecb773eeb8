"""Proposes single changes that might place a pod, and keeps those that the engine confirms."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.claim_controller import release_claims
from berth.engine.plugins.node_ports import port_text
from berth.engine.plugins.taint_toleration import blocking_taints
from berth.engine.state.resources import ResourceIndex
from berth.events.types import Changed
from berth.explain.answer import Suggestion
from berth.explain.context import PodContext
from berth.explain.filter_results import FilterResults
from berth.explain.gates import gate_owner
from berth.explain.new_nodes import is_state_taint
from berth.explain.vm_hints import best_hint_for, frequency_wanted, without_hint
from berth.model.eviction import is_node_agent
from berth.model.limits import filter_weight
from berth.model.node import CORDON, Node
from berth.model.pod import Pod, Toleration
from berth.model.quantity import CPU, MEMORY
from berth.model.reasons import Cause
from berth.model.selectors import NodeAffinity, NodeTerm, Requirement
from berth.tsc.frequencies import SCHEDULABLE_LABEL, SCHEDULING_PREFIX, scheduling_rule
from berth.words import (
    gigahertz,
    is_bytes,
    pod_name,
    quantity,
    rule_text,
    selector_text,
    taint_text,
    the_pod,
)

_TRIALS_MAX = 64
_TRIALS_MIN = 4
_WEIGHT_OF_ALL_TRIALS = 512
_NODES_TRIED_MAX = 8
_NODES_SEARCHED_MAX = 500
_OF_ONE_KIND_MAX = 100
_SKEW_RAISE_MAX = 3
_UNITS_BISECTED_MAX = 4096
_MEBIBYTE = 2**20
_DEPEND_ON_REQUESTS = ("LoadAwareScheduling", "NodeResourceTopologyMatch")
_SYSTEM_PRIORITY = 2_000_000_000


class Proposal(NamedTuple):
    """A changed pod, a changed node, or another pod removed."""

    size: float
    """How drastic it is, in percent of a request given up."""
    suggestion: Suggestion
    pod: Pod | None = None
    node: Node | None = None
    removed: Pod | None = None


class SuggestionSearch:
    """Tries changes as it is iterated: smallest first, and one of each kind that places the pod.

    The engine is left as it was.
    """

    def __init__(self, results: FilterResults) -> None:
        self._context, pod = results.context, results.context.pod
        self._proposals = [] if pod.unsupported or pod.unreadable else _proposals(results)
        self.trials_max = min(
            max(_WEIGHT_OF_ALL_TRIALS // filter_weight(pod), _TRIALS_MIN), _TRIALS_MAX
        )
        self.stopped_early = False
        """Whether it ran out of trials before it ran out of changes."""

    def __iter__(self) -> Iterator[Suggestion]:
        offered = set()
        for proposal in self._proposals[: self.trials_max]:
            suggestion = proposal.suggestion
            kind = (suggestion.kind, suggestion.key if suggestion.kind == "lower-request" else "")
            if kind not in offered and (node := node_after(self._context, proposal)):
                offered.add(kind)
                yield replace(suggestion, node=node)
        self.stopped_early = len(self._proposals) > self.trials_max


def suggestions(results: FilterResults) -> Iterator[Suggestion]:
    return iter(SuggestionSearch(results))


def node_after(context: PodContext, proposal: Proposal) -> str | None:
    engine = context.engine
    with engine.cluster.transaction() as transaction:
        if proposal.removed:
            transaction.unplace(proposal.removed.uid)
            release_claims(engine.cluster, proposal.removed)
        if proposal.node:
            engine.apply(Changed(proposal.node))
        return context.decide(proposal.pod or context.pod).node


def _proposals(results: FilterResults) -> list[Proposal]:
    """Smallest first. A pod may have thousands of selectors or ports, so each kind has a limit."""
    makers = (
        _gates,
        _requests,
        _tolerations,
        _selectors,
        _node_affinity,
        hint_changes,
        _ports,
        _pod_affinity,
        _spreads,
        _cordons,
        _labels,
        _removals,
    )
    return sorted((each for make in makers for each in make(results)), key=lambda c: c.size)


def _gates(results: FilterResults) -> Iterator[Proposal]:
    pod = results.context.pod
    if pod.gates and not any(map(gate_owner, pod.gates)):
        text = "remove its scheduling gates"
        yield Proposal(0, Suggestion("remove-gates", text, ""), replace(pod, gates=()))


def _requests(results: FilterResults) -> Iterator[Proposal]:
    pod = results.context.pod
    for name, old in pod.requests.items():
        for new in _amounts_that_might_fit(results, name):
            value = quantity(name, new)
            lower = f"lower its {name} request from {quantity(name, old)} to {value}"
            text = lower if new else f"drop its {name} request"
            suggestion = Suggestion("lower-request", text, "", key=name, value=value)
            yield Proposal(100 * (1 - new / old), suggestion, _with_request(pod, name, new))


def _amounts_that_might_fit(results: FilterResults, name: str) -> set[int]:
    """A request that is too large for a node is often too large for its zones or its load too."""
    free = results.context.table.index(ResourceIndex).columns(name).exact_free
    short = free.clip(0) < results.context.pod.requests[name]
    shortages = results.with_code(Cause.INSUFFICIENT_RESOURCE, Cause.POD_LIMIT)
    lacking = [each for each in shortages if each.figures == (name,)]
    amounts = {
        max(int(free[nodes].max()), 0)
        for objections in (lacking, lacking + results.from_plugin(*_DEPEND_ON_REQUESTS))
        if (nodes := results.failing_only(objections) & short).any()
    }
    rounded = {amount - (amount % _MEBIBYTE if is_bytes(name) else 0) for amount in amounts}
    by_size = results.from_plugin(*_DEPEND_ON_REQUESTS)
    nodes = results.failing_only(lacking + by_size)
    if name in (CPU, MEMORY) and any((each.nodes & nodes).any() for each in by_size):
        most = min(int(free[nodes].max()), results.context.pod.requests[name] - 1)
        rounded |= _largest_that_fits(results.context, name, most)
    return rounded


def _largest_that_fits(context: PodContext, name: str, most: int) -> set[int]:
    """Bisects, in whole cores or Gi. A fraction of a core would give up the pod's pinned CPUs."""
    pod, unit = context.pod, 1000 if name == CPU else 2**30

    def is_too_much(count: int) -> bool:
        return not context.decide(_with_request(pod, name, count * unit)).node

    count = bisect_left(range(1, min(most // unit, _UNITS_BISECTED_MAX) + 1), True, key=is_too_much)
    return {count * unit} if count else set()


def _with_request(pod: Pod, name: str, value: int) -> Pod:
    """A limit that equals the request follows it, as the pod would otherwise change its QoS."""
    follows = pod.limits.get(name) == pod.requests[name]
    limits = pod.limits | {name: value} if follows else pod.limits
    return replace(pod, requests=pod.requests | {name: value}, limits=limits)


def _tolerations(results: FilterResults) -> Iterator[Proposal]:
    pod = results.context.pod
    tainted = _nearest_failing_only(results, "TaintToleration", _NODES_SEARCHED_MAX)
    found = (blocking_taints(pod, results.context.node(row)) for row in tainted)
    alone = (taints[0] for taints in found if len(taints) == 1)
    # A pod that tolerated an unhealthy node might never run.
    usable = dict.fromkeys(taint for taint in alone if not is_state_taint(taint))
    for taint in islice(usable, _NODES_TRIED_MAX):
        text = f"add a toleration for {taint_text(taint)}"
        suggestion = Suggestion("tolerate", text, "", "", taint.key, taint.value, taint.effect)
        toleration = Toleration(taint.key, "Equal", taint.value, taint.effect)
        size = 95 if taint.key.startswith("node-role.kubernetes.io/") else 55
        yield Proposal(size, suggestion, replace(pod, tolerations=(*pod.tolerations, toleration)))


def _selectors(results: FilterResults) -> Iterator[Proposal]:
    pod = results.context.pod
    for rule in islice(filter(_is_set_by_user, pod.node_selector), _OF_ONE_KIND_MAX):
        text = f"drop {rule_text(rule)} from its nodeSelector"
        rest = tuple(other for other in pod.node_selector if other != rule)
        suggestion = Suggestion("drop-selector", text, "", key=rule.key)
        yield Proposal(60, suggestion, replace(pod, node_selector=rest))


def _node_affinity(results: FilterResults) -> Iterator[Proposal]:
    pod = results.context.pod
    affinity = pod.node_affinity or NodeAffinity()
    terms = affinity.required or ()
    keys = dict.fromkeys(rule.key for term in terms for rule in term.labels)
    for key in islice(keys, _OF_ONE_KIND_MAX):
        kept = tuple(NodeTerm(tuple(r for r in t.labels if r.key != key), t.names) for t in terms)
        # A term with nothing left in it would match no node, where it should match all.
        relaxed = replace(affinity, required=None if NodeTerm() in kept else kept)
        text = f"drop {key} from its required node affinity"
        suggestion = Suggestion("drop-node-affinity", text, "", key=key)
        yield Proposal(61, suggestion, replace(pod, node_affinity=relaxed))


def _is_set_by_user(rule: Requirement) -> bool:
    """KubeVirt sets its own labels and selectors, and would undo a change to them."""
    return rule.key != SCHEDULABLE_LABEL and not rule.key.startswith(SCHEDULING_PREFIX)


def hint_changes(results: FilterResults) -> Iterator[Proposal]:
    context, old = results.context, frequency_wanted(results.context.pod)
    best = best_hint_for(context.table, context.pod) if old else None
    if best is None or best.frequency == old or _awaits_label(results):
        return
    rule, new = scheduling_rule(best.frequency), gigahertz(best.frequency, beside=old)
    text = f"start the VM anew with a hint of {new}"
    suggestion = Suggestion("change-hint", text, "", value=str(best.frequency))
    pod = replace(context.pod, node_selector=(*without_hint(context.pod), rule))
    for name in best.nodes[:_NODES_TRIED_MAX]:
        node = context.engine.ledger.nodes[name]
        # topology-updater would add the label for the new hint, so this is still one change.
        yield Proposal(59, suggestion, pod, replace(node, labels=node.labels | {rule.key: "true"}))


def _awaits_label(results: FilterResults) -> list[str]:
    """The nodes that lack nothing but the label for the pod's frequency."""
    nodes = results.failing_only(results.with_code(Cause.TSC_LABEL_PENDING))
    return sorted(results.context.table.names[row] for row in nodes.nonzero()[0].tolist())


def _ports(results: FilterResults) -> Iterator[Proposal]:
    pod = results.context.pod
    for number in islice(dict.fromkeys(port.port for port in pod.host_ports), _OF_ONE_KIND_MAX):
        same = [port for port in pod.host_ports if port.port == number]
        text = f"drop its host port {port_text(same[0])}"
        ports = tuple(port for port in pod.host_ports if port.port != number)
        suggestion = Suggestion("drop-host-port", text, "", key=str(number))
        yield Proposal(80, suggestion, replace(pod, host_ports=ports))


def _pod_affinity(results: FilterResults) -> Iterator[Proposal]:
    pod = results.context.pod
    if (rules := pod.pod_affinity) is None:
        return
    for term in dict.fromkeys((*rules.near, *rules.away_from)):
        key, value = term.topology_key, selector_text(term.selector)
        if term in rules.near:
            text = f"drop its required affinity to pods with {value}"
            suggestion = Suggestion("drop-pod-affinity", text, "", key=key, value=value)
            relaxed = replace(rules, near=tuple(t for t in rules.near if t != term))
        else:
            text = f"drop its required anti-affinity to pods with {value}"
            suggestion = Suggestion("drop-pod-anti-affinity", text, "", key=key, value=value)
            relaxed = replace(rules, away_from=tuple(t for t in rules.away_from if t != term))
        yield Proposal(65, suggestion, replace(pod, pod_affinity=relaxed))


def _spreads(results: FilterResults) -> Iterator[Proposal]:
    pod = results.context.pod
    for old in (constraint for constraint in pod.spread if constraint.hard):
        key = old.topology_key
        text = f"make its spread over {key} ScheduleAnyway"
        variants = [(64, Suggestion("soften-spread", text, "", key=key), replace(old, hard=False))]
        for skew in range(old.max_skew + 1, old.max_skew + 1 + _SKEW_RAISE_MAX):
            text = f"raise the maxSkew of its spread over {key} from {old.max_skew} to {skew}"
            suggestion = Suggestion("raise-max-skew", text, "", key=key, value=str(skew))
            variants.append((40, suggestion, replace(old, max_skew=skew)))
        for size, suggestion, new in variants:
            spread = tuple(new if constraint is old else constraint for constraint in pod.spread)
            yield Proposal(size, suggestion, replace(pod, spread=spread))


def _cordons(results: FilterResults) -> Iterator[Proposal]:
    context, cordoned = results.context, results.failing_only(results.with_code(Cause.CORDONED))
    for row in islice((row for row in results.nearest_rows if cordoned[row]), _NODES_TRIED_MAX):
        node = context.node(row)
        taints = tuple(taint for taint in node.taints if taint != CORDON)
        suggestion = Suggestion("uncordon", f"uncordon {node.name}", "", node.name)
        yield Proposal(30, suggestion, node=replace(node, unschedulable=False, taints=taints))


def _labels(results: FilterResults) -> Iterator[Proposal]:
    return islice(_every_label(results), _OF_ONE_KIND_MAX)


def _every_label(results: FilterResults) -> Iterator[Proposal]:
    context = results.context
    terms = (context.pod.node_affinity or NodeAffinity()).required or ()
    rules = [*context.pod.node_selector, *(rule for term in terms for rule in term.labels)]
    for row in _nearest_failing_only(results, "NodeAffinity", _NODES_TRIED_MAX):
        node = context.node(row)
        for rule in rules:
            # Those labels state facts about the machine, which relabelling does not alter.
            settable = (
                rule.operator == "In" and "kubernetes.io/" not in rule.key and _is_set_by_user(rule)
            )
            if settable and rule.values and not rule.accepts(node.labels.get(rule.key)):
                key, value = rule.key, rule.values[0]
                text = f"{'re' * (key in node.labels)}label {node.name} with {key}={value}"
                suggestion = Suggestion("label-node", text, "", node.name, key, value)
                yield Proposal(
                    70, suggestion, node=replace(node, labels=node.labels | {key: value})
                )


def _removals(results: FilterResults) -> Iterator[Proposal]:
    crowded = results.failing_only(each for each in results.objections if each.blocking_pods)
    found: dict[str, Pod] = {}
    for row in islice((row for row in results.nearest_rows if crowded[row]), _NODES_SEARCHED_MAX):
        if other := _pod_to_remove(results, row):
            found[other.uid] = other
        if len(found) == _NODES_TRIED_MAX:
            break
    for other in sorted(found.values(), key=lambda other: other.priority):
        node = results.context.table.names[results.context.table.placed[other.uid][1]]
        if other.terminating:
            text = f"wait for {the_pod(other, 'terminating')} to leave {node}"
        else:
            text = f"remove {the_pod(other)} from {node}"
        suggestion = Suggestion("remove-pod", text, "", pod_name(other))
        yield Proposal(1 if other.terminating else 75, suggestion, removed=other)


def _pod_to_remove(results: FilterResults, row: int) -> Pod | None:
    """The least important pod that every objection to the node blames."""
    blamed: dict[str, Pod] | None = None
    for objection in results.against(row):
        pods = objection.blocking_pods(row) if objection.blocking_pods and blamed != {} else ()
        blamed = {pod.uid: pod for pod in pods if blamed is None or pod.uid in blamed}
    return min(
        (pod for pod in (blamed or {}).values() if _removable(pod, results.context.pod)),
        key=lambda pod: (not pod.terminating, pod.priority, sorted(pod.requests.items()), pod.name),
        default=None,
    )


def _removable(pod: Pod, waiting: Pod) -> bool:
    """Removing a pod of the waiting pod's own controller would only make that one wait instead."""
    same = (pod.namespace, pod.controller) == (waiting.namespace, waiting.controller)
    comes_back = is_node_agent(pod) or (same and pod.controller is not None)
    return pod.terminating or (not comes_back and pod.priority < _SYSTEM_PRIORITY)


def _nearest_failing_only(results: FilterResults, plugin: str, count: int) -> list[int]:
    """The nearest of the nodes to which that plugin alone objects."""
    nodes = results.failing_only(results.from_plugin(plugin))
    return list(islice((row for row in results.nearest_rows if nodes[row]), count))
