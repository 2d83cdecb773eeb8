"""The causes for which a pod waits, and how the one to name is chosen.

The steps below each rule out some nodes, the most lasting reasons first, and the step that rules
out the last node is the cause. So what is wrong with another pool's nodes never comes up.

To add a cause, write a function from `Case` to `Finding`, and list it here with the codes of its
plugin's objections or refusals. One that is not listed is diagnosed as "rejected".
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.engine.plugin import Objection
from berth.engine.state.arrays import Mask
from berth.explain.case import Case, Finding, finding
from berth.explain.causes import (
    devices,
    hardware,
    held,
    labels,
    other_pods,
    resources,
    taints,
    volumes,
)
from berth.explain.context import PodContext
from berth.explain.filter_results import FilterResults
from berth.model.pod import Pod
from berth.model.reasons import Cause, Reason
from berth.words import counted, listed


class Step(NamedTuple):
    find: Callable[[Case], Finding]
    codes: tuple[Cause | Reason, ...]
    only: Callable[[FilterResults], Mask] | None = None
    """Narrows the nodes of those objections. The rest of them are left to a later step."""
    counts_others: bool = True
    """Whether its text goes on to say what ruled out the other nodes that the pod is meant for."""


_REFUSALS: dict[Reason | str, Callable[[Case], Finding]] = {
    Reason.GATED: held.gated,
    Reason.POD_UNSUPPORTED: held.unsupported,
    Reason.POD_UNREADABLE: held.unsupported,
    Reason.CLAIM_NOT_FOUND: volumes.missing_claim,
    Reason.CLAIM_UNBOUND: volumes.unbound_claim,
    Reason.CLAIM_WITHOUT_CLASS: volumes.unbound_claim,
    Reason.CLAIM_WITHOUT_VOLUME: volumes.unbound_claim,
    Reason.STORAGE_CLASS_NOT_FOUND: volumes.unbound_claim,
    Reason.RESOURCE_CLAIM_NOT_FOUND: devices.missing_claim,
    Reason.RESOURCE_CLAIM_NOT_CREATED_YET: devices.claim_not_created,
    Reason.DEVICE_CLASS_NOT_FOUND: devices.missing_class,
}
_SHORT = (Cause.INSUFFICIENT_RESOURCE, Cause.POD_LIMIT)
_TAINTED = (Cause.TAINT, Cause.ASSORTED_TAINTS)
# These decide which nodes the pod is meant for.
_INTENT = (
    Step(labels.outside_gang_domain, (Cause.OUTSIDE_GANG_DOMAIN,)),
    Step(labels.pinned, (Cause.PINNED_TO_OTHER_NODES,)),
    Step(labels.unmatched, (Cause.LABEL_MISMATCH, Cause.NODE_AFFINITY)),
    Step(labels.outside_profile, (Reason.ENFORCED_NODE_AFFINITY,)),
    Step(resources.not_offered, _SHORT, resources.without_devices),
    Step(devices.none_of_class, (Cause.NO_DEVICES_OF_CLASS,)),
    Step(devices.no_match, (Cause.NO_MATCHING_DEVICE,)),
    Step(devices.allocated_elsewhere, (Cause.DEVICES_ELSEWHERE,)),
    Step(taints.untolerated, _TAINTED, taints.reserved_for_others),
    Step(hardware.clock_frequency, (Cause.TSC_FREQUENCY,)),
)
_OBSTACLES = (
    Step(volumes.elsewhere, (Cause.VOLUME_ELSEWHERE,)),
    Step(volumes.no_volume, (Cause.NO_VOLUME, Cause.NO_STORAGE_CAPACITY)),
    Step(labels.missing_spread_label, (Cause.SPREAD_LABEL_MISSING,)),
    Step(resources.too_large, _SHORT, resources.too_small),
    Step(devices.too_few, (Cause.TOO_FEW_DEVICES,)),
    Step(devices.split, (Cause.DEVICES_SPLIT,)),
    Step(devices.search_failed, (Reason.SEARCH_LIMIT, Reason.INVALID_POOLS)),
    Step(volumes.in_use, (Cause.CLAIM_IN_USE, Cause.DISK_IN_USE), counts_others=False),
    Step(other_pods.pod_affinity, (Cause.POD_AFFINITY,)),
    Step(taints.out_of_service, (Cause.CORDONED, *_TAINTED)),
    Step(other_pods.anti_affinity, (Cause.POD_ANTI_AFFINITY, Cause.EXISTING_ANTI_AFFINITY)),
    Step(other_pods.host_port, (Cause.HOST_PORT,)),
    Step(devices.tainted, (Cause.DEVICES_TAINTED,)),
    Step(devices.pool_incomplete, (Cause.DEVICE_POOL_INCOMPLETE,)),
    Step(devices.in_use, (Cause.DEVICES_IN_USE, Cause.FREE_DEVICES_SPLIT)),
    Step(resources.no_room, _SHORT),
    Step(volumes.attach_limit, (Cause.VOLUME_LIMIT,)),
    Step(hardware.numa, (Cause.NUMA_NO_ZONE_FITS, Cause.NUMA_REJECTED_BEFORE)),
    Step(hardware.overloaded, (Cause.USAGE_OVER_THRESHOLD,)),
    Step(other_pods.spread, (Cause.UNEVEN_SPREAD,), counts_others=False),
    Step(hardware.usage_unknown, (Cause.USAGE_EXPIRED,)),
    Step(hardware.numa_report_pending, (Cause.NUMA_REPORT_PENDING,)),
    Step(hardware.clock_label_pending, (Cause.TSC_LABEL_PENDING,)),
)


def find_cause(results: FilterResults) -> Finding:
    """For a pod that no node can take."""
    nodes = meant = results.context.table.present.copy()
    case = partial(Case, results, obstacle_of=partial(_obstacle_of, results.context))
    if refusal := results.coded_refusal:
        return _REFUSALS.get(refusal.code, _refused)(case(nodes, [], meant))
    if not nodes.any():
        return finding("no-nodes", "the cluster has no nodes")
    earlier: list[str] = []
    for step in (*_INTENT, *_OBSTACLES):
        objections = _on(nodes, results.with_code(*step.codes))
        if objections and step.only:
            objections = _on(nodes & step.only(results), objections)
        if not objections:
            continue
        left = nodes & ~np.logical_or.reduce([each.nodes for each in objections])
        if not left.any():
            return _found(step.find, case(nodes, objections, meant), earlier * step.counts_others)
        nodes = left
        if step in _INTENT:
            meant = left
        else:
            earlier.append(objections[0].cause)
    return _found(_rejected, case(nodes, _on(nodes, results.objections), meant), earlier)


def _obstacle_of(context: PodContext, changed: Pod) -> str:
    results = FilterResults(dataclasses.replace(context, pod=changed), steered=False)
    if results.feasible.any():
        return context.decide(changed).message
    return find_cause(results).diagnosis.text


def _on(nodes: Mask, objections: list[Objection]) -> list[Objection]:
    narrowed = (each._replace(nodes=each.nodes & nodes) for each in objections)
    return sorted((o for o in narrowed if o.nodes.any()), key=lambda o: -np.count_nonzero(o.nodes))


def _found(find: Callable[[Case], Finding], case: Case, earlier: list[str]) -> Finding:
    diagnosis, remedies, _ = find(case)
    if earlier:
        count = int(np.count_nonzero(case.meant & ~case.nodes))
        others = f"{counted(count, 'other node')} {'is' if count == 1 else 'are'} ruled out"
        diagnosis = replace(diagnosis, text=f"{diagnosis.text}; {others} ({listed(earlier)})")
    return Finding(diagnosis, remedies, case.rows[0])


def _refused(case: Case) -> Finding:
    return finding("rejected", case.results.summary())


def _rejected(case: Case) -> Finding:
    """Berth does not know what would help, so it gives the plugin's own words and no advice."""
    first = case.objections[0]
    causes = listed([*dict.fromkeys(each.cause for each in case.objections)])
    detail = case.detail * (first.detail(int(first.nodes.argmax())) != first.cause)
    text = f"{case.each_node} is ruled out: {causes}{detail}"
    return finding("rejected", text, plugin=first.plugin, reason=first.reason)
