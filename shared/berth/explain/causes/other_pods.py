"""Rules about other pods: affinity, anti-affinity, host ports and topology spread."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from msgspec.structs import replace

from berth.engine.plugins.pod_topology_spread import HOSTNAME
from berth.engine.state.arrays import Mask
from berth.engine.state.groupings import by_label
from berth.engine.state.node_matching import repelled_by_taints, selected_by
from berth.engine.state.pod_matching import covered, selected
from berth.explain.advice.adding import add_node
from berth.explain.advice.commands import json_patch
from berth.explain.advice.edits import edit_pod
from berth.explain.advice.moving import unblock_rollout, wait_for_terminating
from berth.explain.answer import Advice
from berth.explain.case import Case, Finding, Remedy, finding
from berth.explain.causes.labels import similar_keys
from berth.explain.spelling import corrected
from berth.model.eviction import is_node_agent
from berth.model.pod import Pod, PodTerm, Spread
from berth.model.reasons import Cause
from berth.model.visibility import is_visible
from berth.words import counted, listed, selector_text, titles

_REQUIRED = "/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution"


def _make_way(case: Case) -> Iterable[Remedy]:
    return (partial(try_, case) for try_ in (wait_for_terminating, unblock_rollout, add_node))


def anti_affinity(case: Case) -> Finding:
    first = case.objections[0]
    if first.code is Cause.EXISTING_ANTI_AFFINITY:
        text = f"other pods' anti-affinity keeps it off {case.the_nodes}{case.detail}"
        return finding("anti-affinity", text, *_make_way(case))
    [selector] = first.figures
    terms = case.pod.pod_affinity.away_from if case.pod.pod_affinity else ()
    key = next(term.topology_key for term in terms if selector_text(term.selector) == selector)
    place = "already has" if key == HOSTNAME else f"is in a {key} that already has"
    if not np.array_equal(first.nodes, case.nodes):
        text = f"anti-affinity rules keep it off {case.the_nodes}{case.detail}"
    else:
        text = f"{case.each_node} {place} a pod with {selector}, which its anti-affinity forbids"
    return finding("anti-affinity", text, *_make_way(case), selector=selector, key=key)


def host_port(case: Case) -> Finding:
    ports = " or ".join(each.figures[0] for each in case.objections[:3])
    first = case.objections[0]
    assert first.blocking_pods is not None
    row = next(row for row in case.rows if first.nodes[row])
    holders = list(first.blocking_pods(row))
    holder = titles(holders)
    if len(case.rows) > 1:
        holder = f"such as {holder} on {case.context.node(row).name}"
    text = f"{case.each_node} already has a pod on host port {ports}, {holder}"
    if all(map(is_node_agent, holders)):
        text += ", which belongs to a DaemonSet and so would be on a new node too"
    return finding("host-port", text, *_make_way(case), port=first.figures[0])


def pod_affinity(case: Case) -> Finding:
    context, pod = case.context, case.pod
    assert pod.pod_affinity is not None
    placed = list(context.table.placed.values())
    for index, term in enumerate(pod.pod_affinity.near):
        key, wanted = term.topology_key, selector_text(term.selector)
        near = "on the same node as" if key == HOSTNAME else f"in the same {key} as"
        lead = f"it must run {near} a pod with {wanted}"
        if similar := similar_keys(context.table, key):
            text, path = f"Change that topologyKey to {similar[0]}", f"{index}/topologyKey"
            fixed = replace(term, topology_key=similar[0])
            remedy = partial(_correct, case, text, term, fixed, {f"{_REQUIRED}/{path}": similar[0]})
            return finding("misspelled-selector", f"{lead}, and no node has that label", remedy)
        if not covered(term, placed, context.engine.cluster):
            return _no_partner(case, lead, index, term)
    partners = covered(pod.pod_affinity.near[0], placed, context.engine.cluster)
    hosts = listed(sorted({context.table.names[row] for _, row in partners}))
    lead = f"it must run near a pod with {case.objections[0].figures[0]}"
    text = f"{lead}, and those are on {hosts}, away from {case.the_nodes}"
    return finding("pod-affinity", text, partial(add_node, case))


def _no_partner(case: Case, lead: str, index: int, term: PodTerm) -> Finding:
    cluster = case.context.engine.cluster
    waiting = [(p, 0) for p in cluster.ledger.pods.values() if p.awaits_node]
    if late := [p for p, _ in covered(term, waiting, cluster) if not _are_alike(p, case.pod)]:
        text = f"{lead}, and no such pod has a node yet"
        advice = Advice(
            "wait", f"Ask why {titles(late[:1])} waits, as this pod can only follow it."
        )
        return finding("pod-affinity", text, lambda: advice)
    where = f" in the namespace {listed(term.namespaces)}" if term.namespaces else ""
    text = f"{lead}, and there is none{where}"
    placed = [each for each in cluster.table.placed.values() if is_visible(each[0].namespace)]
    anywhere = replace(term, selector=())
    neighbours = [other for other, _ in covered(anywhere, placed, cluster)]
    for rule in term.selector or ():
        known = {other.labels[rule.key] for other in neighbours if rule.key in other.labels}
        if rule.operator == "In" and rule.values and (right := corrected(rule.values[0], known)):
            rules = [replace(r, values=(right,)) if r is rule else r for r in term.selector or ()]
            change = f"Change {rule.key}={rule.values[0]} to {rule.key}={right} in its pod affinity"
            remedy = partial(_correct, case, change, term, replace(term, selector=tuple(rules)), {})
            return finding("misspelled-selector", text, remedy, written=rule.values[0], meant=right)
    elsewhere = {other.namespace for other, _ in selected(term.selector, placed)}
    if len(elsewhere) != 1:
        return finding("pod-affinity", text)
    example = titles([selected(term.selector, placed)[0][0]])
    change = f"If it should follow {example}, list that pod's namespace in the term's `namespaces`"
    fixed = replace(term, namespaces=(*term.namespaces, *elsewhere))
    return finding("pod-affinity", text, partial(_correct, case, change, term, fixed, {}))


def _are_alike(one: Pod, other: Pod) -> bool:
    return one.uid == other.uid or (
        one.controller is not None and one.controller == other.controller
    )


def _correct(
    case: Case, text: str, old: PodTerm, new: PodTerm, patch: dict[str, object]
) -> Advice | None:
    rules = case.pod.pod_affinity
    assert rules is not None
    near = tuple(new if term is old else term for term in rules.near)
    fixed = replace(case.pod, pod_affinity=replace(rules, near=near))
    commands = json_patch(case.pod, patch) if patch else ()
    return edit_pod(case, "correct-selector", text, fixed, commands)


def spread(case: Case) -> Finding:
    [key] = case.objections[0].figures
    pod, table = case.pod, case.context.table
    hard = [c for c in pod.spread if c.hard and c.topology_key == key]
    constraint, domains = hard[0], by_label(table, key)
    eligible = domains.has_value & (selected_by(table, pod) if constraint.honor_affinity else True)
    if constraint.honor_taints:
        eligible &= ~repelled_by_taints(table, pod)
    usable = case.meant & ~repelled_by_taints(table, pod)
    names = list(domains.code_of)

    def values(nodes: Mask) -> set[str]:
        return {str(names[code]) for code in domains.codes[nodes & domains.has_value].tolist()}

    # These have the fewest pods, or few enough, so the next pod must go to one of them.
    skewed = np.logical_or.reduce(
        [o.nodes for o in case.results.with_code(Cause.UNEVEN_SPREAD) if o.figures == (key,)]
    )
    allowed = values(eligible & ~skewed)
    lead = f"its spread over {key} (maxSkew {constraint.max_skew})"
    remedies: list[Remedy] = [partial(wait_for_terminating, case), partial(add_node, case)]
    if len(values(eligible)) < constraint.min_domains:
        have = counted(len(values(eligible)), "domain")
        text = (
            f"{lead} asks for minDomains {constraint.min_domains}, and its nodes span only {have}"
        )
    elif not allowed:
        text = f"{lead} would be exceeded on {case.the_nodes}"
    elif allowed & values(usable):
        open_nodes = domains.among(allowed) & usable
        causes = [
            cause for cause, nodes in case.results.by_cause.items() if nodes[open_nodes].any()
        ]
        text = f"{lead} allows only {listed(sorted(allowed))} for the next pod"
        text += f", where no node can take it ({listed(causes)})"
    else:
        text = f"{lead} allows only {listed(sorted(allowed))} for the next pod"
        text += ", and it may not run there"
    if allowed - values(usable):
        remedies.insert(0, partial(_count_usable_only, case, constraint))
    return finding("spread", text, *remedies, key=key)


def _count_usable_only(case: Case, old: Spread) -> Advice | None:
    pod, index = case.pod, case.pod.spread.index(old)
    for kind, field, new in (
        ("honor-taints", "nodeTaintsPolicy", replace(old, honor_taints=True)),
        ("honor-affinity", "nodeAffinityPolicy", replace(old, honor_affinity=True)),
    ):
        fixed = replace(pod, spread=tuple(new if each is old else each for each in pod.spread))
        text = f"Set {field}: Honor on that constraint, so that only nodes it can use are counted"
        commands = json_patch(pod, {f"/topologySpreadConstraints/{index}/{field}": "Honor"})
        if new != old and (advice := edit_pod(case, kind, text, fixed, commands)):
            return advice
    return None
