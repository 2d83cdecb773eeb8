"""The pod's selectors match no node, or no node has the label that it spreads by."""

from functools import partial
from itertools import islice

from msgspec.structs import replace

from berth.engine.plugins.node_affinity import frequency_selected_by
from berth.engine.plugins.pod_topology_spread import HOSTNAME
from berth.engine.state.groupings import by_label, label_keys
from berth.engine.state.node_matching import selected_by, with_labels
from berth.engine.state.table import NodeTable
from berth.explain.advice.adding import add_node
from berth.explain.advice.commands import json_patch, merge_patch
from berth.explain.advice.edits import edit_pod
from berth.explain.answer import Advice
from berth.explain.case import Case, Finding, finding
from berth.explain.spelling import corrected
from berth.explain.vm_hints import without_hint
from berth.kinds.selectors import node_term
from berth.model.pod import Pod
from berth.model.selectors import NodeTerm, Requirement
from berth.words import listed, rule_text, selector_text

_RULES_EXAMINED_MAX = 20
_VALUES_SHOWN = 4
_ALIASES = {"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "aarch64": "arm64"}


def pinned(case: Case) -> Finding:
    [names] = case.objections[0].figures
    return finding("no-matching-node", f"it may run only on {names}, which is not in the cluster")


def outside_gang_domain(case: Case) -> Finding:
    [wanted] = case.objections[0].figures
    return finding("gang-topology-label", f"no node has {wanted}, which its gang needs", key=wanted)


def outside_profile(case: Case) -> Finding:
    affinity = f"the node affinity that the profile {case.context.profile} adds to every pod"
    return finding("no-matching-node", f"{affinity} rules out every node that it selects")


def unmatched(case: Case) -> Finding:
    table, pod = case.context.table, case.pod
    terms = _terms(pod)
    rules = [*without_hint(pod), *(rule for term in terms for rule in term.labels)]
    unmet = [
        rule
        for rule in islice(dict.fromkeys(rules), _RULES_EXAMINED_MAX)
        if not with_labels(table, (rule,)).any()
    ]
    if fixes := {rule: fix for rule in unmet if (fix := _respelled(table, rule))}:
        wrong, right = next(iter(fixes.items()))
        count = int(with_labels(table, (right,)).sum())
        have = "1 has" if count == 1 else f"{count:,} have"
        text = f"no node has the label {rule_text(wrong)}, but {have} {rule_text(right)}"
        figures = {"written": rule_text(wrong), "meant": rule_text(right)}
        return finding("misspelled-selector", text, partial(_correct, case, fixes), **figures)
    wanted = (*without_hint(pod), *(terms[0].labels if terms else ()))
    if NodeTerm() in terms and len(terms) == 1:
        return finding("no-matching-node", "its node affinity has an empty or invalid term")
    if len(terms) > 1:
        choices = " or ".join(selector_text(term.labels) for term in terms[:_VALUES_SHOWN])
        selector = f"{selector_text(without_hint(pod))} and " * bool(without_hint(pod))
        text = f"no node matches {selector}its node affinity ({choices})"
    elif unmet:
        text = f"no node has the label {rule_text(unmet[0])}{_values_in_use(table, unmet[0].key)}"
    else:
        text = f"no node has {listed([*map(rule_text, wanted)], _VALUES_SHOWN)} together"
    labels = {r.key: r.values[0] for r in wanted if r.operator == "In" and r.values}
    # No new node gets the name of one that has gone.
    remedies = () if HOSTNAME in labels else (partial(add_node, case, rules=wanted),)
    return finding("no-matching-node", text, *remedies, selector=selector_text(wanted))


def _terms(pod: Pod) -> tuple[NodeTerm, ...]:
    return (pod.node_affinity.required if pod.node_affinity else None) or ()


def _values(table: NodeTable, key: str) -> list[str]:
    labels = by_label(table, key)
    used = set(labels.codes.tolist())
    return sorted(v for v, code in labels.code_of.items() if v is not None and code in used)


def _values_in_use(table: NodeTable, key: str) -> str:
    values = [value or '""' for value in _values(table, key)] if key != HOSTNAME else []
    return f" (the nodes have {listed(values, _VALUES_SHOWN)})" if values else ""


def _respelled(table: NodeTable, rule: Requirement) -> Requirement | None:
    if rule.operator in ("NotIn", "DoesNotExist") or frequency_selected_by(rule):
        return None
    if rule.key not in label_keys(table):
        fixes = [replace(rule, key=key) for key in similar_keys(table, rule.key)]
        return next((fix for fix in fixes if with_labels(table, (fix,)).any()), None)
    if rule.operator != "In":
        return None
    known = _values(table, rule.key)
    values = [
        _ALIASES.get(v) or corrected(v, known) or v for v in rule.values[:_RULES_EXAMINED_MAX]
    ]
    fix = replace(rule, values=(*values, *rule.values[_RULES_EXAMINED_MAX:]))
    return fix if with_labels(table, (fix,)).any() else None


def similar_keys(table: NodeTable, written: str) -> list[str]:
    """A near spelling, then the same name under another prefix, as with Kubernetes' old labels."""
    keys, name = label_keys(table), written.rpartition("/")[2]
    if written in keys:
        return []
    same_name = [key for key in keys if key.rpartition("/")[2] == name]
    same_name.sort(key=lambda key: ("kubernetes.io/" not in key, "beta." in key, key))
    return [*filter(None, [corrected(written, keys)]), *same_name]


def _correct(case: Case, fixes: dict[Requirement, Requirement]) -> Advice | None:
    pod = case.pod
    fixed = replace(pod, node_selector=tuple(fixes.get(rule, rule) for rule in pod.node_selector))
    patch: dict[str, object] = {}
    if in_selector := [rule for rule in pod.node_selector if rule in fixes]:
        right = {fixes[rule].key: fixes[rule].values[0] for rule in in_selector}
        patch["nodeSelector"] = dict.fromkeys(rule.key for rule in in_selector) | right
    terms = tuple(replace(t, labels=tuple(fixes.get(r, r) for r in t.labels)) for t in _terms(pod))
    if pod.node_affinity and terms != _terms(pod):
        fixed = replace(fixed, node_affinity=replace(pod.node_affinity, required=terms))
        required = {"nodeSelectorTerms": list(map(node_term, terms))}
        affinity = {"requiredDuringSchedulingIgnoredDuringExecution": required}
        patch["affinity"] = {"nodeAffinity": affinity}
    changes = listed([f"{rule_text(old)} to {rule_text(new)}" for old, new in fixes.items()])
    places = listed(["nodeSelector" if key == "nodeSelector" else "node affinity" for key in patch])
    text, commands = f"Change {changes} in its {places}", merge_patch(pod, patch)
    matches = selected_by(case.context.table, replace(fixed, node_selector=without_hint(fixed)))
    return edit_pod(case, "correct-selector", text, fixed, commands, sure=bool(matches.any()))


def missing_spread_label(case: Case) -> Finding:
    [key] = case.objections[0].figures
    text = f"it spreads over {key}, a label that is missing from {case.the_nodes}"
    similar = similar_keys(case.context.table, key)
    if not similar:
        return finding("spread", text, key=key)
    pod, right = case.pod, similar[0]
    spread = [replace(c, topology_key=right) if c.topology_key == key else c for c in pod.spread]
    changes = {
        f"/topologySpreadConstraints/{index}/topologyKey": right
        for index, constraint in enumerate(pod.spread)
        if constraint.topology_key == key
    }
    remedy = partial(
        edit_pod,
        case,
        "correct-selector",
        f"Change that topologyKey to {right}",
        replace(pod, spread=tuple(spread)),
        json_patch(pod, changes),
        sure=True,
    )
    return finding("misspelled-selector", text, remedy, written=key, meant=right)
